"""Calls a server through a queue, and gets its answers by direct reply-to."""

import os
import uuid

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, BasicProperties

URL = os.environ.get("AMQP_URL", "amqp://localhost")
QUEUE = "example.rpc"
# Not a real queue: the broker hands replies straight to the channel that made the request.
REPLY_TO = "amq.rabbitmq.reply-to"


def serve_square(
    channel: BlockingChannel, delivery: Basic.Deliver, request: BasicProperties, body: bytes
) -> None:
    number = int(body)
    print(f"server is squaring {number}")
    if request.reply_to:
        reply = BasicProperties(correlation_id=request.correlation_id)
        channel.basic_publish("", request.reply_to, str(number**2).encode(), reply)
    channel.basic_ack(delivery.delivery_tag)


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        server = connection.channel()
        server.queue_declare(QUEUE, durable=True)
        server.basic_consume(QUEUE, serve_square)

        answers: dict[str | None, int] = {}

        def on_reply(
            _channel: BlockingChannel, _delivery: Basic.Deliver, reply: BasicProperties, body: bytes
        ) -> None:
            answers[reply.correlation_id] = int(body)

        client = connection.channel()
        client.basic_consume(REPLY_TO, on_reply, auto_ack=True)
        for number in (3, 12):
            call_id = str(uuid.uuid4())
            request = BasicProperties(reply_to=REPLY_TO, correlation_id=call_id)
            client.basic_publish("", QUEUE, str(number).encode(), request)
            while call_id not in answers:
                connection.process_data_events(time_limit=None)
            print(f"client got square({number}) = {answers.pop(call_id)}")

        server.close()
        client.queue_delete(QUEUE)


if __name__ == "__main__":
    main()
