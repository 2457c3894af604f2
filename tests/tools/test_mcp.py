import asyncio
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from handrail import DefinitionError, Handrail, RunFailed, ToolError, Unavailable
from handrail.testing import ScriptedModel, call
from handrail.tools.remote_errors import RemoteFailure
from tests.support.waiting import wait_until

SCRIPT = Path(__file__).parents[1] / "support/mcp_server.py"
AUTH_HEADERS = {"Authorization": "Bearer let-me-in"}


class HttpMcpServer:
    """The test server over HTTP. It keeps its port when it is restarted."""

    def __init__(self, command):
        self._command, self.port = command, 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def start(self):
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            self.port = listener.getsockname()[1]
            self._process = subprocess.Popen([*self._command, str(listener.fileno())], pass_fds=[listener.fileno()])

    def stop(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").touch()
    return tmp_path / "ledger"


@pytest.fixture
def command(ledger):
    return [sys.executable, SCRIPT, ledger]


@pytest.fixture
def http_server(command):
    server = HttpMcpServer(command)
    yield server
    server.stop()


@pytest.fixture(params=["stdio", "http"])
def server_options(request, command):
    if request.param == "stdio":
        return {"server": command}
    return {"server": request.getfixturevalue("http_server").url, "headers": AUTH_HEADERS}


def define_caller(app, name, **arguments):
    async def call_tool():
        return await app.tools[name](**arguments)

    return app.workflow(name=f"flow{len(app.workflows)}")(call_tool)


def call_directly(app, name, **arguments):
    return asyncio.run(app.tools[name].fn(**arguments))


def has_exited(pid):
    return not psutil.pid_exists(pid)


def list_server_processes(ledger):
    children = psutil.Process().children()
    return [child for child in children if child.status() != "zombie" and str(ledger) in child.cmdline()]


def test_tools_get_safe_names_and_are_writes_unless_the_user_says_otherwise(sqlite_app, server_options, ledger):
    options = {"refuse": {"name": "no", "timeout": 5}}
    tools = sqlite_app.mcp_tools(
        **server_options, prefix="t_", exclude=["die"], effects={"pid": "read"}, options=options, retries=1
    )
    add, pid, picture, renamed, *_ = tools
    assert [(tool.name, tool.effect) for tool in (add, pid, renamed)] == [
        ("t_math_add", "write"),
        ("t_pid", "read"),
        ("no", "write"),
    ]
    assert re.fullmatch("t_x{53}_[0-9a-f]{8}", picture.name) and "t_die" not in sqlite_app.tools
    assert (add.__doc__, renamed.definition.timeout, renamed.definition.retries) == ("Add two numbers.", 5, 1)
    run = define_caller(sqlite_app, "t_math_add", a=1, b=2).start()
    assert (run.wait(), ledger.read_text()) == ("waiting_for_approval", "")
    run.approvals()[0].approve(by="dana")
    assert run.result() == {"sum": 3}
    assert call_directly(sqlite_app, picture.name) == [{"type": "image", "data": "cG5n", "mimeType": "image/png"}]


def test_annotations_count_only_when_trusted(sqlite_app, command, ledger):
    tools = sqlite_app.mcp_tools(command, include=["math.add", "pid", "die"], trust_annotations=True)
    assert [(tool.effect, tool.definition.idempotent) for tool in tools] == [
        ("read", False),
        ("write", True),
        ("write", False),
    ]
    with pytest.raises(RunFailed, match="a: 'one' is not of type"):
        define_caller(sqlite_app, "math_add", a="one", b=2).run()
    assert ledger.read_text() == ""


def test_calls_share_one_server_that_starts_on_first_use_and_ends_with_the_app(sqlite_app, command, ledger):
    [pid] = sqlite_app.mcp_tools(command, include=["pid"], effect="read")
    assert list_server_processes(ledger) == []

    @sqlite_app.workflow
    async def get_pids():
        return await asyncio.gather(*(pid() for _ in range(5)))

    assert set(get_pids.run()) == {str(server.pid) for server in list_server_processes(ledger)}
    assert len(list_server_processes(ledger)) == 1
    sqlite_app.close()
    assert list_server_processes(ledger) == []


@pytest.mark.parametrize(("effect", "request_kinds"), [("read", []), ("write", ["in_doubt"])])
def test_an_error_result_fails_a_read_and_puts_a_write_in_doubt(sqlite_app, command, ledger, effect, request_kinds):
    sqlite_app.mcp_tools(command, effect=effect, approval=False, env={"TOKEN": "5ecret-token"})
    run = define_caller(sqlite_app, "refuse").start()
    assert run.wait() == ("waiting_for_approval" if request_kinds else "failed")
    assert ([request.kind for request in run.approvals()], ledger.read_text()) == (request_kinds, "refuse\n")
    assert "no luck with [hidden]" in run.reason


def test_a_write_is_in_doubt_and_not_resent_if_the_server_exits(sqlite_app, server_options, ledger):
    sqlite_app.mcp_tools(**server_options, approval=False, timeout="1h")
    run = define_caller(sqlite_app, "die").start()
    run.wait(60)
    assert ([request.kind for request in run.approvals()], ledger.read_text()) == (["in_doubt"], "die\n")


def test_a_server_that_exited_between_calls_is_replaced(sqlite_app, command, ledger):
    sqlite_app.mcp_tools(command, approval=False)
    workflow = define_caller(sqlite_app, "pid")
    first = int(workflow.run())
    psutil.Process(first).kill()
    wait_until(lambda: has_exited(first))
    second = int(workflow.start().result(60))
    assert second != first
    psutil.Process(second).kill()
    wait_until(lambda: has_exited(second))
    ledger.with_name("broken").touch()
    with pytest.raises(Unavailable, match="could not be reached"):
        call_directly(sqlite_app, "pid")


def test_a_server_that_is_stuck_is_replaced(sqlite_app, command):
    options = {"freeze": {"timeout": 1, "retries": 0}, "math.add": {"timeout": 1}}
    sqlite_app.mcp_tools(command, effect="read", options=options)
    first = int(call_directly(sqlite_app, "pid"))
    with pytest.raises(RunFailed, match="did not finish within 1 s"):
        define_caller(sqlite_app, "freeze").run()
    with pytest.raises(Unavailable, match="stopped answering"):
        call_directly(sqlite_app, "math_add", a=1, b=2)
    assert int(call_directly(sqlite_app, "pid")) != first
    wait_until(lambda: has_exited(first))


@pytest.mark.parametrize("protocol", ["current", "legacy"])
def test_a_write_to_an_http_server_that_is_down_did_not_happen_and_works_after_a_restart(
    sqlite_app, http_server, ledger, caplog, protocol
):
    caplog.set_level("INFO")
    ledger.with_name(protocol).touch()
    sqlite_app.mcp_tools(http_server.url, headers=AUTH_HEADERS)
    assert call_directly(sqlite_app, "math_add", a=1, b=1) == {"sum": 2}
    http_server.stop()
    # ConnectionError is raised if the client has not yet seen that a pooled connection is closed.
    with pytest.raises((Unavailable, ConnectionError)):
        call_directly(sqlite_app, "pid")
    with pytest.raises(Unavailable):
        call_directly(sqlite_app, "math_add", a=1, b=1)
    http_server.start()
    assert (call_directly(sqlite_app, "math_add", a=2, b=2), ledger.read_text()) == ({"sum": 4}, "add\nadd\n")
    sessions = {record.message for record in caplog.records if "Received session ID" in record.message}
    assert len(sessions) == (3 if protocol == "legacy" else 0)  # One lists the tools, one is lost, one replaces it.


def test_http_statuses_say_whether_a_write_happened(sqlite_app, http_server, ledger):
    with pytest.raises(DefinitionError, match="it answered 401"):
        sqlite_app.mcp_tools(http_server.url)
    sqlite_app.mcp_tools(http_server.url, headers=AUTH_HEADERS)
    call_directly(sqlite_app, "pid")
    errors = []
    for status in (403, 429, 502):
        ledger.with_name("status").write_text(str(status))
        with pytest.raises(Exception, match=f"HTTP {status}") as caught:
            call_directly(sqlite_app, "pid")
        errors.append(caught.value)
    assert [type(error) for error in errors] == [ToolError, Unavailable, RemoteFailure]
    assert (errors[1].retry_after, errors[2].status_code) == (7, 502)


def test_a_fork_gets_its_own_server_and_none_outlives_its_process(command, tmp_path):
    program = """
        import asyncio, os, sys
        from handrail import Handrail
        pid, linger = Handrail().mcp_tools(sys.argv[1:], include=["pid", "linger"])
        print(asyncio.run(pid.fn()), flush=True)
        if child := os.fork():
            os.waitpid(child, 0)
        print(asyncio.run(pid.fn()), flush=True)
        asyncio.run(linger.fn())
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program), *command], cwd=tmp_path)
    parent_pid, child_pid, second_parent_pid = map(int, output.split())
    assert parent_pid == second_parent_pid != child_pid
    assert has_exited(parent_pid) and has_exited(child_pid)


def test_an_agents_commit_through_the_git_server_waits_for_approval(sqlite_app, tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()

    def run_git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=repository, text=True).splitlines()

    run_git("init", "--quiet")
    run_git("config", "user.name", "Test"), run_git("config", "user.email", "test@example.com")
    run_git("commit", "--quiet", "--allow-empty", "--message", "Start")
    (repository / "notes.txt").write_text("hello")
    tools = sqlite_app.mcp_tools(
        [sys.executable, "-m", "mcp_server_git", "--repository", repository],
        include=["git_status", "git_add", "git_commit"],
        effects={"git_status": "read"},
        options={"git_add": {"approval": False}},
    )
    model = ScriptedModel(
        call("git_status", repo_path=str(repository)),
        call("git_add", repo_path=str(repository), files=["notes.txt"]),
        call("git_commit", repo_path=str(repository), message="Add notes"),
        "Committed.",
    )
    run = sqlite_app.agent("committer", model=model, tools=tools).start("Commit my notes")
    assert run.wait() == "waiting_for_approval"
    assert "notes.txt" in model.conversations[1].turns[-1][0].content
    [request] = run.approvals()
    assert (request.tool, request.arguments["message"]) == ("git_commit", "Add notes")
    assert (run_git("log", "--format=%s"), run_git("status", "--short")) == (["Start"], ["A  notes.txt"])
    request.approve(by="dana")
    assert (run.result(), run_git("log", "--format=%s")) == ("Committed.", ["Add notes", "Start"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"server": "mcp-server-git --repository ."}, "command as a list"),
        ({"server": []}, "command as a list"),
        ({"server": [SCRIPT.with_name("missing")]}, "FileNotFoundError.*check its address or command"),
        ({"server": [sys.executable, "-c", "import sys; sys.stdin.read()"], "connect_timeout": 0.2}, "did not answer"),
        ({"server": "http://127.0.0.1/mcp", "env": {}}, "Use headers="),
        ({"headers": {}}, "Use env="),
        ({"headers": lambda ctx: {}}, "not a function"),
        ({"env": {"TOKEN": None}}, "text for every value"),
        ({"prefix": "a.b"}, "prefix of mcp_tools must be"),
        ({"include": "pid"}, "lists of names"),
        ({"options": {"pid": "read"}}, "a dict for each tool"),
        ({"exclude": ["dye"]}, 'exclude= names "dye".*It has: math.add, pid'),
        ({"options": {"pid": {"name": "die"}}}, 'Two tools would be "die"'),
    ],
)
def test_an_invalid_definition_is_rejected_with_its_fix(command, change, message):
    with pytest.raises(DefinitionError, match=message):
        Handrail().mcp_tools(**{"server": command, **change})


def test_without_the_sdk_the_error_names_the_extra(monkeypatch, command):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(DefinitionError, match=r"handrail\[mcp\]"):
        Handrail().mcp_tools(command)
