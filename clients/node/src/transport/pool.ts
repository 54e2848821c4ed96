/** The library's own connections: reused, bounded, and closed when idle. */

import type { Connection, Primary } from "./driver.js";
import { later } from "../timing.js";

const IDLE_MS = 30_000;

/** A place in the queue for a connection. */
export interface Turn {
  hasCome: boolean;
  readonly comes: Promise<void>;
  end(): void;
}

export class Pool {
  // In order of arrival, each with the function that wakes it.
  private readonly queue = new Map<Turn, () => void>();
  private readonly idle = new Map<Connection, { address: string; timer: NodeJS.Timeout }>();
  private readonly busy = new Set<Connection>();
  private turnsInUse = 0;

  constructor(private readonly size: number) {}

  /** Only a caller whose turn has come may take a connection. */
  enqueue(): Turn {
    let wake = () => {};
    const turn: Turn = {
      hasCome: false,
      comes: new Promise((resolve) => (wake = resolve)),
      end: () => {
        if (!this.queue.delete(turn)) this.turnsInUse--;
        this.serve();
      },
    };
    this.queue.set(turn, wake);
    this.serve();
    return turn;
  }

  private serve(): void {
    for (const [turn, wake] of this.queue) {
      if (this.turnsInUse >= this.size) return;
      this.turnsInUse++;
      this.queue.delete(turn);
      turn.hasCome = true;
      wake();
    }
  }

  take(primary: Primary): Connection {
    const found = [...this.idle].findLast(
      ([own, { address }]) => address === primary.address && own.isOpen(),
    );
    const [oldest] = this.idle.keys();
    if (!found && oldest && this.idle.size + this.busy.size >= this.size) this.discard(oldest);
    const connection = found?.[0] ?? primary.connect();
    clearTimeout(found?.[1].timer);
    this.idle.delete(connection);
    this.busy.add(connection);
    return connection;
  }

  giveBack(connection: Connection, address: string): void {
    if (!this.busy.delete(connection)) return;
    this.idle.set(connection, { address, timer: later(IDLE_MS, () => this.discard(connection)) });
  }

  discard(connection: Connection): void {
    clearTimeout(this.idle.get(connection)?.timer);
    this.idle.delete(connection);
    this.busy.delete(connection);
    connection.close();
  }

  closeIdle(): void {
    for (const connection of this.idle.keys()) this.discard(connection);
  }

  close(): void {
    this.closeIdle();
    for (const connection of this.busy) this.discard(connection);
  }
}
