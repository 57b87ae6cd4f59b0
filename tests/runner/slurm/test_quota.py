"""There is no Lustre here: these are the layouts that `lfs quota` prints, with made-up figures."""

import os
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import lustre

HEAD = """\
Disk quotas for usr 1000 (uid 1000):
     Filesystem  kbytes   quota   limit   grace   files   quota   limit   grace
"""


@pytest.mark.parametrize(
    ("report", "kbytes", "inodes"),
    [
        ("  /scratch  40   0   0  -  7  0  0  -\n", inf, inf),
        (HEAD + "  /scratch  40  50  100  -  7  8  10  -\n", 60, 3),
        ("/a/long/name 1 2 3\n    40  50  100  -  7  8  10  -\n", 60, 3),
        ("  /scratch  60*  50  100  6d23h59m  9*  8  10  1w\n", 40, 1),
        ("  /scratch  60*  50  100  none  7  8  10  -\n", 0, 3),
        ("  /scratch  40  50  100  -  9*  8  0  expired\n", 60, 0),
        ("  /scratch  101*  50  100  -  7  8  0  -\n", 0, inf),
        ('  /scratch  [40]  50  [100]  -  7  8  10  -\nThe data in "[]" is inaccurate.\n', 60, 3),
        ("  /scratch  40  0  100  -  7  0  10  -\nuid 1000 is using default file quota\n", 60, 3),
    ],
)
def test_room(report, kbytes, inodes):
    assert lustre.room(report) == (1024 * kbytes, inodes)


@given(st.text(st.characters(exclude_categories=["Nd"])))
def test_text_without_figures_is_no_quota(text):
    assert lustre.room(text) is None


LFS = """\
#!/bin/sh
case "$1 $3 $4" in
project*) echo "   77 P $3" ;;
"quota {owner}") echo "/scratch 1024 0 3072 - 95 0 100 -" ;;
*) echo "/scratch 1024 0 0 - 95 0 0 -" ;;
esac
"""


@pytest.mark.parametrize(
    ("owner", "declared", "said"),
    [
        (f"-u {os.geteuid()}", 'disk="3M"', "MiB is free in the Lustre quota of user"),
        (f"-g {os.getegid()}", "inodes=6", "5 are free in the Lustre quota of group"),
        ("-p 77", "inodes=6", "5 are free in the Lustre quota of project 77"),
        ("-p 77", 'disk="1M", inodes=1', None),
    ],
)
def test_preflight_holds_what_a_stage_declares_against_each_quota(project, owner, declared, said):
    lfs = project.write("bin/lfs", LFS.format(owner=owner))
    lfs.chmod(0o755)
    project.define(f"@stage({declared})\ndef big(job: Job): ...", 'x.add("big", big())')
    path = {"PATH": f"{lfs.parent}:{project.env['PATH']}"}
    done = project.run("run", code=3 if said else 0, env=path)
    assert (said or "1 of 1 jobs done") in done.text
    assert len(project.claims()) == (0 if said else 1)
