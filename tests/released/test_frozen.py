"""A rename or a formatter that reached the frozen files would leave the other tests passing."""

import hashlib

from released.release import FROZEN


def test_no_frozen_file_has_changed():
    listed = map(str.split, FROZEN.with_name("SHA256SUMS").read_text().splitlines())
    assert {name: digest for digest, name in listed} == {
        path.relative_to(FROZEN).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in FROZEN.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
