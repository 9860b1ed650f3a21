# usage: rsa.sh WORKERS SECONDS ALGORITHM
# Signs for SECONDS and then verifies for SECONDS, and prints the sums as `openssl speed -mr` does.
# From version 3.2 on, openssl would go on to time eight more operations, so it is ended there.
worker() {
  sh -c 'echo $$; exec openssl speed -mr -seconds "$0" "$1" 2>&1' "$1" "$2" | {
    read -r pid
    while read -r line; do
      case $line in
        +R1:*) echo "$line" ;;
        +R2:*) echo "$line"; kill -PIPE "$pid" 2>/dev/null; break ;;
        +*) ;;
        *) echo "$line" >&2 ;;
      esac
    done
  }
}

{
  started=0
  while [ $((started += 1)) -le "$1" ]; do worker "$2" "$3" & done
  wait
} | awk -F: -v workers="$1" '
  $4 > 0 { count[$1]++; rate[$1] += $2 / $4; bits = $3 }
  END {
    if (count["+R1"] != workers || count["+R2"] != workers) exit 1
    printf "+F2:0:%d:%f:%f\n", bits, rate["+R1"], rate["+R2"]
  }'
