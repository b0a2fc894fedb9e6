// Gives every subscriber its own copy of each message, through a fanout exchange.

import { connect } from "amqplib";

const EXCHANGE = "example.publish_subscribe";
const SUBSCRIBERS = ["screen", "archive"];
const EVENTS = ["server started", "user signed in"];

const connection = await connect(process.env.AMQP_URL ?? "amqp://localhost");
try {
  const channel = await connection.createConfirmChannel();
  await channel.assertExchange(EXCHANGE, "fanout", { durable: false });

  /** @type {Map<string, string>} */
  const queues = new Map();
  for (const subscriber of SUBSCRIBERS) {
    // The broker names this queue, and deletes it when the connection closes.
    const { queue } = await channel.assertQueue("", { exclusive: true, durable: false });
    queues.set(subscriber, queue);
    await channel.bindQueue(queue, EXCHANGE, "");
  }

  for (const event of EVENTS) {
    channel.publish(EXCHANGE, "", Buffer.from(event));
    console.log(`published: ${event}`);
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
