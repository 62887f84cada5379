"""How each table is backed up. A test fails unless every `Table` is in exactly one of these two mappings."""

from gateway.state import blocks, change_log, workspace_denials
from gateway.state.applications import tables as application_tables
from gateway.state.backends.base import Table
from gateway.state.backup import applications, denials, merge, usage
from gateway.state.backup.merge import ImportRows, add_missing_rows, merge_records
from gateway.state.connectors import tables as connector_tables
from gateway.state.events import outbox
from gateway.state.usage import tables as usage_tables

_IMPORT_SIGHTINGS = merge_records(
    connector_tables.SIGHTING_DECODER.try_decode,
    merge.merge_sightings,
    get_time=lambda each: each.expiry_day * 86400,
)

EXPORTED_TABLES: dict[Table, ImportRows] = {
    blocks.TABLE: denials.import_blocks,
    workspace_denials.TABLE: denials.import_workspace_denials,
    change_log.TABLE: add_missing_rows,  # A record never changes.
    change_log.WORKSPACE_TABLE: add_missing_rows,
    **dict.fromkeys(outbox.TABLES.values(), add_missing_rows),  # An event that is sent again has the same id.
    application_tables.METADATA: applications.import_signing_key,
    application_tables.DELETIONS: applications.import_deletions,
    application_tables.SUMMARIES: applications.import_requests,
    application_tables.APPLICATIONS: applications.import_applications,
    connector_tables.DETAILS: merge_records(connector_tables.DETAIL_DECODER.try_decode, merge.merge_details),
    connector_tables.SUMMARIES: merge_records(
        connector_tables.SUMMARY_DECODER.try_decode, merge.merge_summaries
    ),
    connector_tables.CLIENTS: merge_records(
        connector_tables.CLIENT_DECODER.try_decode, merge.merge_clients, get_time=lambda each: each.last_seen
    ),
    connector_tables.SUBJECTS: _IMPORT_SIGHTINGS,
    connector_tables.WORKSPACES: _IMPORT_SIGHTINGS,
    connector_tables.BUCKETS: merge_records(connector_tables.BUCKET_DECODER.try_decode, merge.merge_buckets),
    usage_tables.SHARDS: usage.import_shards,
    usage_tables.TOTALS: usage.import_totals,
}
"""The function that imports each table, in the order of the file. Denials go first, as the most urgent."""

EXCLUDED_TABLES: dict[str, str] = {
    "processes": "A restored process would never confirm a change.",
    **dict.fromkeys(["sessions", "notices", "spent"], "An import must not undo a sign-out."),
    **dict.fromkeys(["last_batches", "event_leases"], "Their rows belong to running processes."),
    "published_decisions": "Stale rows would resend each later decision. A new store takes a baseline.",
    "workspace_denial_journal": "It lists this store's last writes, and importing a denial appends to it.",
    "damaged": "Its rows describe faults of this store.",
    "application_quotas": "They are limits' counters. Importing an application counts it again.",
    **dict.fromkeys(["summaries", "details"], "The export command first migrates these records of 0.2.0."),
    "usage_store_id": "It distinguishes this store's calls from those in a backup.",
}
"""The reason why each other table is left out, by name."""
