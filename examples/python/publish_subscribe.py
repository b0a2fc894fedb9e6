"""Gives every subscriber its own copy of each message, through a fanout exchange."""

import os

import pika

URL = os.environ.get("AMQP_URL", "amqp://localhost")
EXCHANGE = "example.publish_subscribe"
SUBSCRIBERS = ["screen", "archive"]
EVENTS = ["server started", "user signed in"]


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        channel.exchange_declare(EXCHANGE, "fanout")

        queues: dict[str, str] = {}
        for subscriber in SUBSCRIBERS:
            # The broker names this queue, and deletes it when the connection closes.
            queues[subscriber] = channel.queue_declare("", exclusive=True).method.queue
            channel.queue_bind(queues[subscriber], EXCHANGE)

        # With confirms on, a publish returns once the message is in its queues.
        channel.confirm_delivery()
        for event in EVENTS:
            channel.basic_publish(EXCHANGE, "", event.encode())
            print(f"published: {event}")

        for subscriber, queue in queues.items():
            while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
                print(f"{subscriber} received: {body.decode()}")

        channel.exchange_delete(EXCHANGE)


if __name__ == "__main__":
    main()
