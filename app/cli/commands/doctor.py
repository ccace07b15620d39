"""`longtalk doctor`: what is in force, where it came from, and whether it works."""

import time

from longtalk.app.cli.line_files import always_pins
from longtalk.app.cli.sessions import Sessions, print_json
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.cli.wording import counted
from longtalk.app.models.endpoint import resolve
from longtalk.app.settings import Settings, describe
from longtalk.app.settings.places import config_file
from longtalk.util._base.folders import data_folder, model_folder
from longtalk.util.errors import LongtalkError
from longtalk.util.log.erasing import delete_log
from longtalk.util.log.protocol import new_session_id


def examine(screen: Screen, settings: Settings, as_json: bool) -> bool:
    """Print the findings, and return whether all is well."""
    paths = {
        "config": config_file(),
        "data": data_folder(),
        "pins": always_pins().path,
        "models": model_folder(),
    }
    if not as_json:
        screen.table(["SETTING", "VALUE", "FROM"], describe(settings))
        screen.line()
        screen.table(["PATH", ""], paths.items())
        screen.line()
    checks = {}
    for name, check in (("storage", _check_storage), ("model", _check_model)):
        try:
            with screen.waiting(f"Checking the {name}…"):
                ok, detail = True, check(screen, settings)
        except LongtalkError as error:
            ok, detail = False, str(error)
        checks[name] = {"ok": ok, "detail": detail}
        if not as_json:
            screen.line(f"{name}: {'ok' if ok else 'FAILED'}. {detail}", "green" if ok else "red")
    if as_json:
        rows = [dict(zip(("name", "value", "source"), row, strict=True)) for row in describe(settings)]
        print_json({"settings": rows, "paths": paths, "checks": checks})
    return all(check["ok"] for check in checks.values())


def _check_storage(screen: Screen, settings: Settings) -> str:
    stored = Sessions(screen, settings)
    trial = stored.backend.log(new_session_id())
    with trial.writing():
        trial.append([])
    delete_log(trial)
    return f"{counted(len(stored.latest()), 'session')}; wrote and deleted {trial.place}"


def _check_model(screen: Screen, settings: Settings) -> str:
    from longtalk.app.models.connect import connect
    from longtalk.app.reply import checked
    from longtalk.util.llm.failures import explaining
    from longtalk.util.llm.limits import budget_for, context_window

    endpoint = resolve(settings)
    if endpoint.from_dotenv:
        screen.warn(endpoint.announcement)
    model = connect(endpoint, settings.context_window)
    began = time.monotonic()
    with explaining(model):
        reply = checked(model.invoke("Reply with the one word: ready"))
    window = context_window(model)
    return (
        f"{endpoint.label_for(model)} answered {reply.text[:40]!r} in {time.monotonic() - began:.1f} s. "
        f"Window: {f'{window:,}' if window else 'unknown'}; default budget: {budget_for(model):,}."
    )
