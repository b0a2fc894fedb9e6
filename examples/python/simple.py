"""Sends one message through a queue and receives it."""

import os

import pika

URL = os.environ.get("AMQP_URL", "amqp://localhost")
QUEUE = "example.simple"


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        channel.queue_declare(QUEUE, durable=True)

        # The default exchange, named "", delivers to the queue that the routing key names.
        channel.basic_publish("", QUEUE, b"Hello, world!")
        print("sent: Hello, world!")

        _, _, body = next(channel.consume(QUEUE, auto_ack=True))
        assert body is not None
        print(f"received: {body.decode()}")

        channel.cancel()
        channel.queue_delete(QUEUE)


if __name__ == "__main__":
    main()
