"""Learns from the broker that messages are safe, or that no queue took them."""

import os

import pika
from pika.exceptions import UnroutableError

URL = os.environ.get("AMQP_URL", "amqp://localhost")
QUEUE = "example.confirms"


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        channel.queue_declare(QUEUE, durable=True)
        channel.confirm_delivery()

        persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
        for number in (1, 2, 3):
            # Returns once the message is on disk, or raises NackError.
            channel.basic_publish("", QUEUE, f"order {number}".encode(), persistent)
            print(f"confirmed: order {number}")

        # Without `mandatory`, a message that reaches no queue is dropped and confirmed.
        try:
            channel.basic_publish("", "example.nowhere", b"order 4", persistent, mandatory=True)
        except UnroutableError as error:
            print(f"returned as unroutable: {error.messages[0].body.decode()}")

        deleted = channel.queue_delete(QUEUE)
        print(f"the queue held {deleted.method.message_count} messages")


if __name__ == "__main__":
    main()
