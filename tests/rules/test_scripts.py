import gc
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from rules.errors import ParseError, ScriptError
from rules.facts import HostFacts, TransferFacts
from rules.language.source import Span
from rules.scripts import Script, javascript, python
from rules.vocabulary import TRANSFER

FILE = TransferFacts(HostFacts(name="ec1"), "f.grib", 0.0, size=5 << 30)


def script(text):
    return Script(Span.of(text), TRANSFER)


def run(text):
    return script(text).result(FILE).strip()


@pytest.mark.parametrize(
    "text",
    [
        "$('x')",
        "$(JS:return 'x')",
        "$(js:\n// it's $nothing\nundeclared = 'x'; /* $nothing */\nundeclared;\n)",
        "$(js:print('no'); return 'x')",
        "$(js:console.log('x'); 'no')",
        "$(js:if (false) return 'no';\nlet a = '';\na\n + 'x'; // last\n)",
        "$(js:if (false) { return 'no' }\nprint('x'); 'no')",
        "$(js:function f() { return 'x' }\nf())",
        "$(js:'x'.replace(/['\"]/g, '$1') + '\\$no'.slice(3))",
        "$(python:'x')",
        "$(Python: return 'x')",
        "$(python:\n    # it's $nothing\n    a = 'x#'\n    a[0]\n)",
        "$(python:print('no')\nreturn 'x')",
        "$(python:print('x')\n'no')",
        "$(python:if False: return 'no'\n'x')",
        "$(python:a = ''\ndef f():\n global a\n a = 'x'\nf()\na)",
        "$(python:import sys\nprint('x')\nsys.exit())",
    ],
)
def test_the_result_is_the_returned_value_else_the_printed_text_else_the_last_expression(text):
    assert run(text) == "x"


@pytest.mark.parametrize(
    "text",
    [
        "$(js:return'$host[name]:' + ($dataFile[size] + 1) + ':' + $dataTransfer[name].length)",
        "$(js:`$host[name]:${$dataFile[size] + 1}:${'$dataTransfer[name]'.length}`)",
        "$(js:/^$dataTransfer[name]$/.test('fxgrib') || $dataTransfer[asap] ? 'no' : 'ec1:5368709121:6')",
        "$(python:'$host[name]' ':' + str($dataFile[size] + 1) + ':%d' % len($dataTransfer[name]))",
        "$(python:f'''$host[name]:{$dataFile[size] + 1}:{len(r\"$dataTransfer[name]\")}''')",
    ],
)
def test_tokens_work_bare_and_in_every_kind_of_literal(text):
    assert run(text) == "ec1:5368709121:6"


@pytest.fixture
def tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("tokyo")
def test_local_time_is_utc_in_any_zone():
    dates = "[new Date(0).getHours(), +new Date(1970, 0, 1), +new Date('1970-01-01T00:00')].join()"
    assert run(f"$(js:{dates})") == "0,0,0"
    assert run("$(python:import datetime\nstr(datetime.datetime.fromtimestamp(0).hour))") == "0"


def test_scripts_read_the_clock():
    before = datetime.now(UTC).year
    years = [
        run("$(js:String(new Date().getFullYear()))"),
        run("$(python:from datetime import *\nprint(datetime.utcnow().strftime('%Y')))"),
    ]
    assert all(before <= int(year) <= datetime.now(UTC).year for year in years)


def test_the_listed_python_modules_work():
    uses = """
datetime.datetime.strptime('2027', '%Y'); calendar.monthrange(2027, 2); calendar.month_abbr[1]
random.random(); collections.namedtuple('P', 'x'); hashlib.md5(b''); json.dumps({})
re.sub('a', r'\\g<0>', 'a')
urllib.parse.quote(os.path.basename(str(pathlib.PurePosixPath('a/b c'))))"""
    assert run(f"$(python:import {', '.join(python.MODULES)}{uses})") == "b%20c"


@pytest.mark.parametrize(
    "text",
    ["$(js:globalThis.n = (globalThis.n ?? '') + 'x')", "$(python:n = globals().get('n', '') + 'x'\nn)"],
)
def test_a_run_sees_no_variable_of_the_one_before(text):
    counting = script(text)
    assert [counting.result(FILE) for _ in range(3)] == ["x"] * 3


@pytest.mark.parametrize(
    "text",
    [
        "$(js:$dataFile[size] % 2 == 0)",
        "$(js:!'$dataFile[size]'.match(/[13579]$/))",
        "$(python:$dataFile[size] % 2 == 0)",
    ],
)
def test_threads_can_share_a_script(text):
    even = script(text)
    with ThreadPoolExecutor(4) as lanes:
        answers = list(lanes.map(lambda size: even.holds(FILE._replace(size=size)), range(200)))
    assert answers == [True, False] * 100


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("$(js:\nvar a = 1;\nvar = 2;\nreturn a)", 3, "SyntaxError"),
        ("$(python:\na = 1\nif a\n  return a)", 3, "SyntaxError"),
        ("$(js:\n'$host[nam]')", 2, "did you mean $host[name]?"),
        ("$(python:\n'$host[passwd]')", 2, "credentials block"),
        ("$(python:\nimport socket)", 2, "can't import socket"),
        ("$(python:b'$host[name]')", 1, "bytes literal"),
        ("$(js:1", 1, "never closed"),
        ("$(python: )", 1, "empty"),
    ],
)
def test_mistakes_are_found_when_parsing(text, line, problem):
    with pytest.raises(ParseError) as caught:
        script(text)
    assert problem in caught.value.problem
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("$(js:\n\nthrow new Error('boom'))", "line 3: Error: boom"),
        ("$(python:\n\nreturn 1 / 0)", "line 3: ZeroDivisionError"),
        ("$(js:var a = 1)", "must give text, but gave nothing"),
        ("$(python:42)", "must give text, but gave 42"),
        ("$(js:function f() { f() } f())", "stack"),
        ("$(js:a = []; for (;;) a.push('x'.repeat(1e7) + a.length))", "memory limit"),
        ("$(python:'x' * 2**30)", "memory limit"),
    ],
)
def test_failures_are_explained(text, problem):
    with pytest.raises(ScriptError, match=problem):
        run(text)


def test_an_expression_must_give_true_or_false():
    with pytest.raises(ScriptError, match="true or false"):
        script("$dataFile[size]").holds(FILE)


@pytest.mark.parametrize(
    "text",
    [
        "$(js:while ($dataFile[size]) { try { for (;;); } catch (e) {} } 'x')",
        "$(js:/(a+)+$/.test('a'.repeat($dataFile[size]) + '!'); 'x')",
        "$(python:while $dataFile[size]:\n try: pass\n except BaseException: pass\n'x')",
        "$(python:import time\ntime.sleep($dataFile[size])\n'x')",
    ],
)
def test_an_endless_script_is_stopped_and_the_next_file_goes_on(text, monkeypatch):
    for engine in (javascript, python):
        monkeypatch.setattr(engine, "TIME_LIMIT", 0.3)
    endless = script(text)
    with pytest.raises(ScriptError, match="stopped after"):
        endless.result(FILE._replace(size=60))
    assert endless.result(FILE._replace(size=0)) == "x"


def test_javascript_has_no_input_or_output():
    assert run("$(js:[typeof std, typeof os, typeof require, typeof fetch].join())") == ",".join(["undefined"] * 4)


def test_python_has_none_of_our_environment(monkeypatch):
    monkeypatch.setenv("TRADEWIND_DATABASE_URL", "private")
    assert "TRADEWIND" not in run("$(python:import os\nstr(dict(os.environ)))")


@pytest.mark.parametrize(
    "code",
    [
        "open(p).read()",
        "open(p, 'w')",
        "os.remove(p)",
        "os.listdir(p[:-2])",
        "os.system('true')",
        "__import__('socket')",
    ],
)
def test_python_is_refused_files_and_programs(code, tmp_path):
    (file := tmp_path / "f").write_text("kept")
    with pytest.raises(ScriptError, match="may not use"):
        run(f"$(python:import os\np = {str(file)!r}\n{code})")
    assert file.read_text() == "kept"


def test_a_python_process_is_reused_and_ends_with_its_script():
    own_id = script("$(python:import os\nstr(os.getpid()))")
    (pid,) = {int(own_id.result(FILE)) for _ in range(3)}
    assert pid != os.getpid()
    del own_id
    gc.collect()
    assert not psutil.pid_exists(pid)


def test_parsing_plain_directories_imports_no_engine():
    code = """
import sys, rules.aliases, rules.listing, rules.properties as p, rules.templates
rules.listing.parse_listing('/d/$date/', p.parse_properties(p.HostProperties, 'acquisition.fileage = "<6h"'))
rules.templates.parse_template('/d/$date/')
assert not {'quickjs', 'babel', 'regex'} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
