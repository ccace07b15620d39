"""The SQL schema. Every name is prefixed, so that it can share a database with an application."""

from sqlalchemy import BigInteger, Column, Double, Integer, MetaData, String, Table, Text

metadata = MetaData()

versions = Table("longtalk_schema", metadata, Column("version", Integer, primary_key=True))

sessions = Table(
    "longtalk_sessions",
    metadata,
    Column("session", String(64), primary_key=True),  # session_key(id), in every table
    Column("id", Text, nullable=False),  # as JSON, since an id may hold what a text column can't
    Column("stamp", String(32), nullable=False),
    # The three records that a listing needs, so that one join finds them for all sessions.
    Column("last_record", BigInteger),
    Column("last_marker", BigInteger),
    Column("next_question", BigInteger),  # the first after that marker
)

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
