import re
import sqlite3
import subprocess
import tomllib
from pathlib import Path

from etlportal.cli import USAGE
from etlportal.demo.sample_server import Login, SampleServer, sample_repository
from etlportal.project_files.reference import reference_page
from tests.harness import ETLPORTAL

CHECKOUT = Path(__file__).parents[2]
DOCS = CHECKOUT / "docs"


def test_the_readmes_example_loads_a_table(portal, postgres, monkeypatch):
    [example] = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    with SampleServer(sample_repository(), login=Login("etl", "secret")) as server:
        monkeypatch.setenv("CDR_URL", server.ehrbase_url)
        monkeypatch.setenv("CDR_PASSWORD", "secret")
        monkeypatch.setenv("DWH_URL", postgres.connection["url"])
        monkeypatch.setenv("DWH_PASSWORD", postgres.server.password)
        assert portal.apply(example).code == 0
        assert portal.command("run", "cardiology", "nightly").code == 0
    assert postgres.rows("COUNT(systolic), COUNT(DISTINCT ehr_id)", "blood_pressure") == [(358, 50)]


def test_the_reference_page_is_current():
    assert (DOCS / "reference.md").read_text() == reference_page(), "Run: make reference"


def test_every_command_and_setting_is_documented():
    page = (DOCS / "running.md").read_text()
    commands = [path.stem for path in (CHECKOUT / "etlportal/management/commands").glob("[a-z]*.py")]
    assert [name for name in commands if f"`etlportal {name}" not in page or f"\n  {name} " not in USAGE] == []
    source = "".join(path.read_text() for path in (CHECKOUT / "etlportal").rglob("settings.py"))
    page += (DOCS / "login.md").read_text()
    assert [name for name in re.findall(r'env\.\w+\(\s*"(\w+)"', source) if f"`{name}`" not in page] == []


def test_links_and_named_tests_exist():
    for page in [CHECKOUT / "README.md", *DOCS.glob("*.md")]:
        targets = [page.parent / link for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
        targets += [CHECKOUT / "tests" / path for path in re.findall(r"`([\w/]+/test_\w+\.py)`", page.read_text())]
        assert [target for target in targets if not target.exists()] == []


def follow(page, process):
    """Saves its files and runs its commands. A block of text is part of what the last commands printed."""
    environment = process.environment | {"PATH": f"{ETLPORTAL.parent}:{process.environment['PATH']}"}
    printed, expected = "", 0
    for name, language, block in re.findall(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", page, re.DOTALL):
        if name:
            (process.folder / name).write_text(block)
        elif language == "sh":
            ran = subprocess.run(
                ["sh", "-c", block], cwd=process.folder, env=environment, capture_output=True, text=True
            )
            printed = ran.stdout + ran.stderr
        elif language == "text":
            assert block.strip() in printed
            expected += 1
    assert expected


def test_the_tutorial_works_word_for_word(process):
    follow((DOCS / "tutorial.md").read_text(), process)
    [warehouse] = process.home.rglob("warehouse.sqlite3")
    rows = sqlite3.connect(warehouse).execute("SELECT patient, potassium, is_high FROM potassium ORDER BY sample")
    assert rows.fetchall() == [("007", "4.1", 0), ("012", "5.6", 1), ("031", "3.9", 0)]


def test_another_package_adds_a_transform_and_a_source(process):
    page, installed = (DOCS / "extending.md").read_text(), process.folder / "extras-1.dist-info"
    groups = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])["project"]["entry-points"]
    lines = [f"[{group}]\n{name} = {path}\n" for group, each in groups.items() for name, path in each.items()]
    installed.mkdir()
    (installed / "METADATA").write_text("Name: extras\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("".join(lines))
    process.environment["PYTHONPATH"] = str(process.folder)
    follow(page, process)
