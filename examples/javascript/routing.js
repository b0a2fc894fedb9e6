// Sends each message to the subscribers that asked for its key, through a direct exchange.

import { connect } from "amqplib";

const EXCHANGE = "example.routing";
const SUBSCRIBERS = { pager: ["error"], console: ["info", "error"] };
const LOGS = { debug: "cache miss", info: "server started", error: "disk full" };

const connection = await connect(process.env.AMQP_URL ?? "amqp://localhost");
try {
  const channel = await connection.createConfirmChannel();
  await channel.assertExchange(EXCHANGE, "direct", { durable: false });

  /** @type {Map<string, string>} */
  const queues = new Map();
  for (const [subscriber, severities] of Object.entries(SUBSCRIBERS)) {
    // The broker names this queue, and deletes it when the connection closes.
    const { queue } = await channel.assertQueue("", { exclusive: true, durable: false });
    queues.set(subscriber, queue);
    for (const severity of severities) {
      await channel.bindQueue(queue, EXCHANGE, severity);
    }
  }

  for (const [severity, text] of Object.entries(LOGS)) {
    channel.publish(EXCHANGE, severity, Buffer.from(text));
    console.log(`published as ${severity}: ${text}`);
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
