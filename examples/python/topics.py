"""Routes by patterns over dotted keys, through a topic exchange."""

import os

import pika

URL = os.environ.get("AMQP_URL", "amqp://localhost")
EXCHANGE = "example.topics"
# `*` matches one word, and `#` any number of words.
SUBSCRIBERS = {"billing": "order.#", "welcome": "*.created"}
EVENTS = {"order.created": "new order", "order.item.added": "new item", "user.created": "new user"}


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        channel.exchange_declare(EXCHANGE, "topic")

        queues: dict[str, str] = {}
        for subscriber, pattern in SUBSCRIBERS.items():
            # The broker names this queue, and deletes it when the connection closes.
            queues[subscriber] = channel.queue_declare("", exclusive=True).method.queue
            channel.queue_bind(queues[subscriber], EXCHANGE, pattern)

        # With confirms on, a publish returns once the message is in its queues.
        channel.confirm_delivery()
        for key, text in EVENTS.items():
            channel.basic_publish(EXCHANGE, key, text.encode())
            print(f"published as {key}: {text}")

        for subscriber, queue in queues.items():
            while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
                print(f"{subscriber} received: {body.decode()}")

        channel.exchange_delete(EXCHANGE)


if __name__ == "__main__":
    main()
