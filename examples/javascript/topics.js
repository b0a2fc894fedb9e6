// Routes by patterns over dotted keys, through a topic exchange.

import { connect } from "amqplib";

const EXCHANGE = "example.topics";
// `*` matches one word, and `#` any number of words.
const SUBSCRIBERS = { billing: "order.#", welcome: "*.created" };
const EVENTS = {
  "order.created": "new order",
  "order.item.added": "new item",
  "user.created": "new user",
};

const connection = await connect(process.env.AMQP_URL ?? "amqp://localhost");
try {
  const channel = await connection.createConfirmChannel();
  await channel.assertExchange(EXCHANGE, "topic", { durable: false });

  /** @type {Map<string, string>} */
  const queues = new Map();
  for (const [subscriber, pattern] of Object.entries(SUBSCRIBERS)) {
    // The broker names this queue, and deletes it when the connection closes.
    const { queue } = await channel.assertQueue("", { exclusive: true, durable: false });
    queues.set(subscriber, queue);
    await channel.bindQueue(queue, EXCHANGE, pattern);
  }

  for (const [key, text] of Object.entries(EVENTS)) {
    channel.publish(EXCHANGE, key, Buffer.from(text));
    console.log(`published as ${key}: ${text}`);
  }
  // Once confirmed, the messages are in their queues.
  await channel.waitForConfirms();

  for (const [subscriber, queue] of queues) {
    let message;
    while ((message = await channel.get(queue, { noAck: true }))) {
      console.log(`${subscriber} received: ${message.content}`);
    }
  }

  await channel.deleteExchange(EXCHANGE);
} finally {
  await connection.close();
}
