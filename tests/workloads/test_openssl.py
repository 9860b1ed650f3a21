import os
import re
import subprocess

import pytest

from tests.support import ROOT, program, recent_programs


@pytest.mark.system
def test_a_recent_openssl_only_signs_and_verifies(tmp_path):
    env = os.environ | {"PATH": f"{tmp_path}:{recent_programs()}"}
    spy = f'#!/bin/bash\nPATH=${{PATH#*:}}\nexec openssl "$@" 2> >(tee {tmp_path}/$$.log >&2)\n'
    (tmp_path / "openssl").write_text(spy)
    (tmp_path / "openssl").chmod(0o755)
    argv = [program("sh"), ROOT / "workloads/openssl/rsa.sh", "2", "1", "rsa2048"]
    printed = subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout
    signs, verifies = map(float, re.fullmatch(r"\+F2:0:2048:(.*):(.*)\n", printed).groups())
    assert 0 < 3 * signs < verifies
    finished = [re.findall(r"\+R\d+", log.read_text()) for log in tmp_path.glob("*.log")]
    assert finished == [["+R1", "+R2"]] * 2
