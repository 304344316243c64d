// A program on the AWS SDK for JavaScript, which checks the MD5 of every body by itself.
'use strict';

const assert = require('node:assert/strict');
const { SQS, QueueDoesNotExist, QueueNameExists, paginateListQueues } = require('@aws-sdk/client-sqs');

const [endpoint, prefix] = process.argv.slice(2);
const options = { endpoint, region: 'eu-west-1', maxAttempts: 1 };
const sqs = new SQS({ ...options, credentials: { accessKeyId: 'guest', secretAccessKey: 'guest' } });

async function create(name, Attributes) {
  const { QueueUrl } = await sqs.createQueue({ QueueName: `${prefix}-${name}`, Attributes });
  const { Attributes: { QueueArn } } = await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ['QueueArn'] });
  return { QueueUrl, QueueArn };
}

async function receive({ QueueUrl }) {
  const wanted = { MaxNumberOfMessages: 10, WaitTimeSeconds: 10, MessageAttributeNames: ['All'] };
  return (await sqs.receiveMessage({ QueueUrl, ...wanted })).Messages;
}

async function main() {
  const dead = await create('dead.fifo', { FifoQueue: 'true' });
  const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: dead.QueueArn, maxReceiveCount: 1 });
  const jobs = await create('jobs.fifo', { FifoQueue: 'true', ContentBasedDeduplication: 'true', RedrivePolicy });
  const { QueueUrl } = jobs;

  const MessageAttributes = { icon: { DataType: 'Binary', BinaryValue: Uint8Array.of(0, 255) } };
  const entry = (MessageBody, at) => ({ Id: `${at}`, MessageBody, MessageGroupId: 'g', MessageAttributes });
  await sqs.sendMessageBatch({ QueueUrl, Entries: ['naïve 🐇', 'poison', 'poison'].map(entry) });
  const [good, poison, ...duplicates] = await receive(jobs);
  assert.deepEqual([good.Body, poison.Body, duplicates], ['naïve 🐇', 'poison', []]);
  assert.deepEqual([...good.MessageAttributes.icon.BinaryValue], [0, 255]);

  await sqs.deleteMessage({ QueueUrl, ReceiptHandle: good.ReceiptHandle });
  await sqs.changeMessageVisibility({ QueueUrl, ReceiptHandle: poison.ReceiptHandle, VisibilityTimeout: 0 });
  assert.deepEqual((await receive(dead)).map((message) => message.MessageId), [poison.MessageId]);

  await assert.rejects(create('jobs.fifo', { FifoQueue: 'true', DelaySeconds: '1' }), QueueNameExists);
  const stranger = new SQS({ ...options, credentials: { accessKeyId: 'guest', secretAccessKey: 'wrong' } });
  await assert.rejects(stranger.deleteQueue({ QueueUrl }), { name: 'SignatureDoesNotMatch' });
  for await (const { QueueUrls } of paginateListQueues({ client: sqs, pageSize: 1 }, { QueueNamePrefix: prefix })) {
    await sqs.deleteQueue({ QueueUrl: QueueUrls[0] });
  }
  await assert.rejects(receive(jobs), QueueDoesNotExist);
}

main();
