import shutil

from network import run

UNIT = "usr/lib/systemd/system/emberps@.service"


def test_systemd_accepts_the_unit(package, tmp_path):
    shutil.copytree(package, tmp_path, dirs_exist_ok=True)
    shutil.copytree("/usr/lib/systemd/system", tmp_path / "usr/lib/systemd/system", dirs_exist_ok=True)
    run("systemd-analyze", "verify", f"--root={tmp_path}", "--man=no", "--recursive-errors=no", "emberps@0.service")
    (tmp_path / "etc").mkdir()
    run("systemd-sysusers", f"--root={tmp_path}", "emberps.conf")
    assert "\nUser=emberps\n" in (package / UNIT).read_text()
    assert (tmp_path / "etc/passwd").read_text().startswith("emberps:")


def test_the_unit_is_hardened(package):
    # An exposure of 1.5 out of 10.
    print(run("systemd-analyze", "security", "--offline=yes", "--threshold=15", package / UNIT).splitlines()[-1])
