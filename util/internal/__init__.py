"""What the `longtalk` command needs of the library beyond its public names. Any release may change these.

Each name is imported when it is first used, since most of the command must not wait for LangChain.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from longtalk.util._base.encoding import decode as decode
    from longtalk.util._base.encoding import find_encoding as find_encoding
    from longtalk.util._base.files import explained as explained
    from longtalk.util._base.files import make_private_folder as make_private_folder
    from longtalk.util._base.files import write_whole as write_whole
    from longtalk.util._base.folders import data_folder as data_folder
    from longtalk.util._base.folders import model_folder as model_folder
    from longtalk.util._base.json import to_json as to_json
    from longtalk.util._base.logging import logger as logger
    from longtalk.util._base.secrets import mask_url as mask_url
    from longtalk.util._base.sync import run as run
    from longtalk.util.errors import RequestRefusedError as RequestRefusedError
    from longtalk.util.errors import ToolsRefusedError as ToolsRefusedError
    from longtalk.util.errors import file_failure as file_failure
    from longtalk.util.formats.backup import StoreBackup as StoreBackup
    from longtalk.util.formats.exporting import export_session as export_session
    from longtalk.util.formats.importing import IncompleteImportError as IncompleteImportError
    from longtalk.util.formats.importing import Report as Report
    from longtalk.util.formats.importing import import_sessions as import_sessions
    from longtalk.util.formats.memories import Offer as Offer
    from longtalk.util.llm.failures import OUT_OF_ROOM as OUT_OF_ROOM
    from longtalk.util.llm.failures import finish_reason as finish_reason
    from longtalk.util.llm.limits import budget_for as budget_for
    from longtalk.util.llm.limits import context_window as context_window
    from longtalk.util.llm.reasoning import ThinkingSplitter as ThinkingSplitter
    from longtalk.util.llm.reasoning import split_thinking as split_thinking
    from longtalk.util.log.names import new_session_id as new_session_id
    from longtalk.util.log.protocol import Log as Log
    from longtalk.util.log.reading import all_messages as all_messages
    from longtalk.util.log.reading import read_state as read_state
    from longtalk.util.log.reading import visible_backwards as visible_backwards
    from longtalk.util.log.records import Record as Record
    from longtalk.util.log.records import text_of as text_of
    from longtalk.util.log.records import typed_of as typed_of
    from longtalk.util.log.redacting import Text as Text
    from longtalk.util.log.rewriting import Place as Place
    from longtalk.util.log.state import State as State

_NAMES = {
    "_base.encoding": "decode find_encoding",
    "_base.files": "explained make_private_folder write_whole",
    "_base.folders": "data_folder model_folder",
    "_base.json": "to_json",
    "_base.logging": "logger",
    "_base.secrets": "mask_url",
    "_base.sync": "run",
    "errors": "RequestRefusedError ToolsRefusedError file_failure",
    "formats.backup": "StoreBackup",
    "formats.exporting": "export_session",
    "formats.importing": "IncompleteImportError Report import_sessions",
    "formats.memories": "Offer",
    "llm.failures": "OUT_OF_ROOM finish_reason",
    "llm.limits": "budget_for context_window",
    "llm.reasoning": "ThinkingSplitter split_thinking",
    "log.names": "new_session_id",
    "log.protocol": "Log",
    "log.reading": "all_messages read_state visible_backwards",
    "log.records": "Record text_of typed_of",
    "log.redacting": "Text",
    "log.rewriting": "Place",
    "log.state": "State",
}

if not TYPE_CHECKING:  # or a type checker would take any misspelt name for valid

    def __getattr__(name: str) -> object:
        for module, names in _NAMES.items():
            if name in names.split():
                return getattr(import_module(f"longtalk.util.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
