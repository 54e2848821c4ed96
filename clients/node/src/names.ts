/** Names for owners, and for receipts, which in a cluster must be in the slot of their keys. */

import { randomUUID } from "node:crypto";

const SLOTS = 16_384;
const MAX_OWNER_BYTES = 256;
const HEAD_BYTES = 128;

/** The CRC-16 of the key's hash tag, as Redis Cluster reckons it. */
export function slotOf(key: string): number {
  const open = key.indexOf("{");
  const close = open < 0 ? -1 : key.indexOf("}", open);
  let crc = 0;
  for (const byte of Buffer.from(close > open + 1 ? key.slice(open + 1, close) : key)) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return crc % SLOTS;
}

// For each slot, a number whose digits hash to it. It is filled as far as it has been needed.
const tags = new Map<number, number>();
let nextTag = 0;

function tagFor(slot: number): number {
  while (!tags.has(slot)) tags.set(slotOf(String(++nextTag)), nextTag);
  return tags.get(slot) ?? 0;
}

/** One key for each node in a cluster's table of slots. */
export function keyOfEach(nodeBySlot: unknown[]): string[] {
  const nodes = [...new Set(nodeBySlot)].filter(Boolean);
  return nodes.map((node) => String(tagFor(nodeBySlot.indexOf(node))));
}

/** The start of `text`, in whole characters. */
export function cut(text: string, mostBytes: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(Math.max(mostBytes, 0))).read);
}

export function newOwner(label: string): string {
  return `${label}:${randomUUID().replaceAll("-", "")}`;
}

/** A name without the client's prefix. It starts as the key does, so that one ACL pattern covers both. */
export function newReceipt(prefix: string, key: string, owner: string): string {
  const slot = slotOf(prefix + key);
  const head = cut(key, HEAD_BYTES - Buffer.byteLength(prefix));
  for (const name of [`${head}:${owner}`, `${head}:{${prefix}${head}}:${owner}`]) {
    if (Buffer.byteLength(prefix + name) <= MAX_OWNER_BYTES && slotOf(prefix + name) === slot) return name;
  }
  const start = head.replace(/[{}].*/s, "");
  // The first try fails only if the prefix has a stray brace, which spoils the tag.
  for (let tag = tagFor(slot); ; tag++) {
    const name = `${start}:{${tag}}:${owner}`;
    if (slotOf(prefix + name) === slot) return name;
  }
}
