"""The fields and types of RabbitMQ's replies.

A shape is a type, a tuple of types, a list of one shape (which must not be empty), or a dict of
shapes. A reply may have further fields.
"""

from support import Json, differs

NUMBER = (int, float)
MAYBE_TEXT = (str, type(None))

# These describe Erlang, or what Leveret does not have or count.
ABSENT = """
    garbage_collection reductions gc_num gc_bytes_reclaimed context_switches run_queue proc_used
    proc_total net_ticktime mem_calculation_strategy metrics_gc_queue_length mnesia_ram_tx_count
    mnesia_disk_tx_count ra_open_file_metrics cached_segments pending_raft_commands recv_cnt
    send_cnt send_pend acks_uncommitted messages_uncommitted messages_ram messages_ready_ram
    messages_unacknowledged_ram messages_paged_out message_bytes_ram message_bytes_paged_out
    storage_version internal_owner
"""


def fields(text: str = "", count: str = "", flag: str = "", rated: str = "", **more: Json) -> Json:
    """A dict shape from lists of names. A rated field is a count with its `_details`."""
    kinds = ((text, str), (count, int), (flag, bool), (rated, int))
    shape = {name: kind for names, kind in kinds for name in names.split()}
    return shape | {f"{name}_details": {"rate": NUMBER} for name in rated.split()} | more


def without(shape: Json, name: str) -> Json:
    return {key: value for key, value in shape.items() if key != name}


def mismatches(value: Json, shape: Json, path: str = "") -> list[str]:
    if isinstance(shape, dict) and isinstance(value, dict):
        missing = [f"{path}.{key} is missing" for key in shape if key not in value]
        present = [key for key in shape if key in value]
        return missing + [m for k in present for m in mismatches(value[k], shape[k], f"{path}.{k}")]
    if isinstance(shape, list) and isinstance(value, list) and value:
        return sorted({m for item in value for m in mismatches(item, shape[0], f"{path}[]")})
    kinds = shape if isinstance(shape, tuple) else (shape,)
    return [] if type(value) in kinds else [f"{path} is {value!r:.60}"]


DELIVERED = "ack deliver deliver_get deliver_no_ack get get_empty get_no_ack redeliver"
TRAFFIC = fields(rated=f"{DELIVERED} publish confirm drop_unroutable return_unroutable")
DEPTHS = fields(rated="messages messages_ready messages_unacknowledged")
CHURN = fields(
    rated="""connection_created connection_closed channel_created channel_closed queue_declared
    queue_created queue_deleted"""
)
DESCRIBED = fields("name description", flag="enabled")
CONTEXT = fields("description path port")
OVERVIEW = fields(
    """management_version rates_mode product_version product_name rabbitmq_version cluster_name node
    erlang_version erlang_full_version default_queue_type""",
    "statistics_db_event_queue",
    "disable_stats is_op_policy_updating_enabled enable_queue_totals",
    sample_retention_policies={"global": [int], "basic": [int], "detailed": [int]},
    exchange_types=[DESCRIBED],
    cluster_tags=dict,
    node_tags=dict,
    message_stats=TRAFFIC,
    churn_rates=CHURN,
    queue_totals=DEPTHS,
    object_totals=fields(count="channels connections consumers exchanges queues"),
    listeners=[fields("node protocol ip_address", "port", "tls")],
    contexts=[CONTEXT | fields("node")],
)
NODE = CHURN | fields(
    "name type os_pid rates_mode db_dir rabbitmq_version",
    "fd_total sockets_total mem_limit disk_free_limit uptime processors",
    "running being_drained mem_alarm disk_free_alarm",
    "mem_used fd_used sockets_used disk_free",
    partitions=list,
    cluster_links=list,
    applications=list,
    config_files=list,
    log_files=list,
    enabled_plugins=[str],
    exchange_types=[DESCRIBED],
    auth_mechanisms=[DESCRIBED],
    contexts=[CONTEXT],
)
METADATA = fields("description default_queue_type", tags=list)
VHOST = (
    METADATA
    | DEPTHS
    | fields(
        "name",
        flag="protected_from_deletion tracing",
        rated="recv_oct send_oct",
        metadata=METADATA,
        cluster_state=dict,
        message_stats=TRAFFIC,
    )
)
PEER = fields("name peer_host", "peer_port")
CONSUMER = fields(
    "consumer_tag activity_status",
    "consumer_timeout prefetch_count",
    "ack_required active exclusive",
    arguments=dict,
    queue=fields("name vhost"),
    channel_details=PEER | fields("connection_name node user", "number"),
)
QUEUE_DEFINITION = fields("name vhost", flag="durable auto_delete", arguments=dict)
BARE_QUEUE = QUEUE_DEFINITION | fields("node type state policy", flag="exclusive")
QUEUE = (
    BARE_QUEUE
    | DEPTHS
    | fields(
        count="""consumers memory message_bytes message_bytes_ready message_bytes_unacknowledged
        message_bytes_persistent messages_persistent head_message_timestamp""",
        consumer_capacity=NUMBER,
        consumer_utilisation=NUMBER,
        effective_policy_definition=dict,
        message_stats=fields(rated=f"{DELIVERED} publish"),
    )
)
DETAILED_QUEUE = QUEUE | fields(
    "operator_policy", exclusive_consumer_tag=MAYBE_TEXT, single_active_consumer_tag=MAYBE_TEXT
)
ONE_QUEUE = DETAILED_QUEUE | fields(consumer_details=[CONSUMER], incoming=list, deliveries=list)
EXCHANGE_DEFINITION = QUEUE_DEFINITION | fields("type", flag="internal")
EXCHANGE = EXCHANGE_DEFINITION | fields(differs(rabbitmq="user_who_performed_action", leveret=""))
ONE_EXCHANGE = EXCHANGE | fields(
    "policy", message_stats=fields(rated="publish_in publish_out"), incoming=list, outgoing=list
)
BINDING_DEFINITION = fields("vhost source destination destination_type routing_key", arguments=dict)
BINDING = BINDING_DEFINITION | fields("properties_key")
TLS = """peer_cert_issuer peer_cert_subject peer_cert_validity ssl_cipher ssl_hash ssl_key_exchange
    ssl_protocol"""
CONNECTION = (
    PEER
    | dict.fromkeys(TLS.split(), MAYBE_TEXT)
    | fields(
        "auth_mechanism host node protocol state type user user_who_performed_action vhost",
        "channel_max channels connected_at frame_max port timeout",
        "ssl",
        "recv_oct send_oct",
        client_properties=fields("product", capabilities=dict),
    )
)
CHANNEL = fields(
    "name node state user user_who_performed_action vhost",
    "number consumer_count prefetch_count messages_unacknowledged messages_unconfirmed",
    "confirm transactional",
    connection_details=PEER,
    message_stats=TRAFFIC,
)
ONE_CHANNEL = CHANNEL | fields(consumer_details=[CONSUMER], publishes=list, deliveries=list)
USER = fields("name password_hash hashing_algorithm", tags=list, limits=dict)
PERMISSION = fields("user vhost configure write read")
TOPIC_PERMISSION = fields("user vhost exchange write read")
POLICY = fields("vhost name pattern apply-to", "priority", definition=dict)
PARAMETER = fields("vhost component name", value=dict)
GLOBAL_PARAMETER = fields("name", value=(str, list, dict))
FEATURE = fields("name desc doc_url provided_by state")
EXPORT = fields(
    """rabbit_version rabbitmq_version product_name product_version rabbitmq_definition_format
    explanation"""
)
IN_VHOST = {
    "parameters": PARAMETER,
    "policies": POLICY,
    "queues": QUEUE_DEFINITION,
    "exchanges": EXCHANGE_DEFINITION,
    "bindings": BINDING_DEFINITION,
}
DEFINITIONS = (
    EXPORT
    | {name: [shape] for name, shape in IN_VHOST.items()}
    | fields(
        "original_cluster_name",
        users=[USER],
        vhosts=[fields("name description", tags=list, metadata=METADATA)],
        permissions=[PERMISSION],
        topic_permissions=[TOPIC_PERMISSION],
        global_parameters=[GLOBAL_PARAMETER],
    )
)
VHOST_DEFINITIONS = (
    EXPORT
    | {name: [without(shape, "vhost")] for name, shape in IN_VHOST.items()}
    | fields("original_vhost_name description", metadata=METADATA, limits=(list, dict))
)
