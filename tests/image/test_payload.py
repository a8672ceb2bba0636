"""Packing a plan's files."""

import tarfile

from testbed.image.payload import pack_files


def test_a_plan_in_a_linked_folder_gets_the_file_above_that_folder_and_not_above_the_link(tmp_path):
    (tmp_path / "project/plans").mkdir(parents=True)
    (tmp_path / "link").symlink_to("project/plans")
    (tmp_path / "project/store.sh").write_text("right")
    (tmp_path / "store.sh").write_text("wrong")
    pack_files(tmp_path / "link", ["../store.sh"], tmp_path / "files.tar", leave_out=tmp_path / "run")
    with tarfile.open(tmp_path / "files.tar") as archive:
        assert archive.extractfile("files/store.sh").read() == b"right"
