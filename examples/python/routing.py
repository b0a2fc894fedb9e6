"""Sends each message to the subscribers that asked for its key, through a direct exchange."""

import os

import pika

URL = os.environ.get("AMQP_URL", "amqp://localhost")
EXCHANGE = "example.routing"
SUBSCRIBERS = {"pager": ["error"], "console": ["info", "error"]}
LOGS = {"debug": "cache miss", "info": "server started", "error": "disk full"}


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        channel.exchange_declare(EXCHANGE, "direct")

        queues: dict[str, str] = {}
        for subscriber, severities in SUBSCRIBERS.items():
            # The broker names this queue, and deletes it when the connection closes.
            queues[subscriber] = channel.queue_declare("", exclusive=True).method.queue
            for severity in severities:
                channel.queue_bind(queues[subscriber], EXCHANGE, severity)

        # With confirms on, a publish returns once the message is in its queues.
        channel.confirm_delivery()
        for severity, text in LOGS.items():
            channel.basic_publish(EXCHANGE, severity, text.encode())
            print(f"published as {severity}: {text}")

        for subscriber, queue in queues.items():
            while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
                print(f"{subscriber} received: {body.decode()}")

        channel.exchange_delete(EXCHANGE)


if __name__ == "__main__":
    main()
