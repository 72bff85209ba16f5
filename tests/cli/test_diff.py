JSON = ("--format", "json")


def test_diff_prints_an_applicable_patch_for_commits_of_a_run(cli, change, tmp_path):
    change.write_files({"new.txt": "first\r\nsecond\r\n"})
    head = cli(change.path, "review", "--model", "none", *JSON).json["change"]["head"]
    change.write_files({"new.txt": None})

    (tmp_path / "patch").write_bytes(cli(change.path, "diff", "HEAD", head[:12]).out.encode())

    change.run_git("apply", tmp_path / "patch")
    assert (change.path / "new.txt").read_bytes() == b"first\r\nsecond\r\n"
    unknown = cli(change.path, "diff", "HEAD", "abcdef")
    assert (unknown.code, "'abcdef'" in unknown.err) == (2, True)
