"""`import-ecpds` while Prefect is not running."""

from tests.backups import SAMPLE, backup, destination


def test_a_dry_run_reports_writes_the_catalogue_and_imports_nothing(offline, tmp_path):
    output = tmp_path / "out.yaml"
    report = offline.run("import-ecpds", SAMPLE, "--dry-run", "--output", output)
    assert "Would import 3 Destinations, 6 Hosts and 6 blocks." in report
    assert "--mark-seen" in report
    assert "hush" not in report + output.read_text() + str(offline.json("import-ecpds", SAMPLE, "--dry-run"))
    assert not offline.home.exists()
    assert "Would make 9 changes." in offline.run("apply", output, "--dry-run")
    assert "takes a new file" in offline.refusal("import-ecpds", SAMPLE, "--dry-run", "--output", output)


def test_nothing_is_imported_if_secrets_cannot_be_saved(offline):
    assert "nothing is imported" in offline.refusal("import-ecpds", SAMPLE)
    assert offline.json("status") == []


def test_new_destinations_are_stopped_and_existing_ones_are_left_as_they_are(offline, write):
    offline.apply({}, {"OLD": {"comment": "mine"}})
    report = offline.json("import-ecpds", write("backup.json", backup(destination("OLD"), destination("NEW"))))
    assert {each["name"]: each["outcome"] for each in report["destinations"]} == {"OLD": "skipped", "NEW": "imported"}
    assert {each["name"]: each["status"] for each in offline.json("status")} == {"OLD": "active", "NEW": "stopped"}
    assert offline.json("export")["destinations"]["OLD"]["comment"] == "mine"
