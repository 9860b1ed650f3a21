# usage: serve.sh ADDRESS PORT PAGE_BYTES
# A private Apache in the foreground, which reads none of the system's configuration.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/sbin
server=$(command -v apache2 || command -v httpd) || {
    echo "Apache is not installed on this node: install apache2 or httpd" >&2
    exit 1
}
[ $# -gt 0 ] || exec "$server" -v

load() {
    "$server" -l | grep -q -F "$2" && return
    for folder in /usr/lib/apache2/modules /usr/lib64/httpd/modules /usr/lib64/apache2 \
        /usr/lib/httpd/modules /usr/lib/apache2 "${server%/*}/../modules"; do
        [ -f "$folder/mod_$1.so" ] && echo "LoadModule $1_module \"$folder/mod_$1.so\"" && return
    done
    echo "cannot find Apache's mod_$1.so" >&2
    exit 1
}

# Started by root, the workers run as nobody, who may not be able to enter the work directory.
site=$(mktemp -d /tmp/harness-apache.XXXXXX)
trap 'rm -rf "$site"' EXIT
trap exit HUP INT TERM
yes "Measuring the power of a web server." | head -c "$3" > "$site/index.html"
chmod a+rX "$site" "$site/index.html"

case $1 in *:*) listen=[$1]:$2 ;; *) listen=$1:$2 ;; esac
{
    load mpm_event event.c
    load authz_core mod_authz_core.c
    load unixd mod_unixd.c
    [ "$(id -u)" != 0 ] || printf 'User #65534\nGroup #65534\n'
    cat <<END
ServerName harness
Listen $listen
DocumentRoot "$site"
DefaultRuntimeDir .
PidFile httpd.pid
ErrorLog "|/bin/cat"
END
} > httpd.conf
"$server" -d "$PWD" -f httpd.conf -D FOREGROUND
