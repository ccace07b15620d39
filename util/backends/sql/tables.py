"""The SQL schema. Every name is prefixed, so that it can share a database with an application."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, String, Table, Text

VERSION = 2

metadata = MetaData()

versions = Table("longtalk_schema", metadata, Column("version", Integer, primary_key=True))

sessions = Table(
    "longtalk_sessions",
    metadata,
    Column("session", String(64), primary_key=True),  # the same in every table; see row_key
    Column("id", Text, nullable=False),  # as JSON, since an id may hold what a text column can't
    Column("stamp", String(32), nullable=False),
    # The three records that a listing needs, so that one join finds them for all sessions.
    Column("last_record", BigInteger),
    Column("last_marker", BigInteger),
    Column("next_question", BigInteger),  # the first after that marker
    # Version 2 added these.
    Column("user_key", String(64), nullable=False, server_default=""),  # empty for the unnamed user
    Column("user_id", Text),  # as JSON
    Column("place_in_list", String(64)),  # SessionInfo.cursor; null for facts, and for an empty session
)
ADDED_COLUMNS = (sessions.c.user_key, sessions.c.user_id, sessions.c.place_in_list)
by_user = Index("longtalk_sessions_by_user", sessions.c.user_key, sessions.c.place_in_list)

records = Table(
    "longtalk_records",
    metadata,
    Column("session", String(64), primary_key=True),
    Column("id", BigInteger, primary_key=True),
    Column("line", Text, nullable=False),
)

contents = Table(
    "longtalk_contents",
    metadata,
    Column("session", String(64), primary_key=True),
    Column("ref", String(64), primary_key=True),
    Column("body", Text, nullable=False),
)

leases = Table(
    "longtalk_leases",
    metadata,
    Column("session", String(64), primary_key=True),
    Column("holder", String(32), nullable=False),
    Column("expires", Double, nullable=False),  # Unix time, by the database's clock
)

jobs = Table(
    "longtalk_erasures",
    metadata,
    Column("name", String(32), primary_key=True),
    Column("job", Text, nullable=False),
)
