/** The reservation on a request, through which a handler reports real costs. */

import type { Reservation } from "../leases/held.js";

const ofRequest = new WeakMap<object, RequestReservation>();

/** What a request has been charged, by all limit middleware with `reserve`. It is settled before the response ends. */
export class RequestReservation {
  /** @internal */
  readonly parts: Reservation[] = [];

  /** The choice that was granted, by the innermost middleware whose rules have choices. */
  get choice(): string | undefined {
    return this.parts.findLast((part) => part.choice)?.choice;
  }

  /**
   * Notes what was really used. Otherwise the rule's own cost stands.
   * @param key The key of one of the request's limits.
   * @param realCost The cost in place of the rule's.
   */
  report(key: string, realCost: number): void {
    const parts = this.parts.filter((part) => part.limitKeys().includes(key));
    if (parts.length === 0) throw new RangeError(`${JSON.stringify(key)} is not a limit of this request`);
    for (const part of parts) part.amend(key, realCost);
  }

  /** Reports 0 for every limit, so that the request is free. */
  refund(): void {
    for (const part of this.parts) for (const key of part.limitKeys()) part.amend(key, 0);
  }
}

export function attachReservation(request: object, reservation: Reservation): void {
  const all = ofRequest.get(request) ?? new RequestReservation();
  all.parts.push(reservation);
  ofRequest.set(request, all);
}

/**
 * Gives the request's reservation, if limit middleware with `reserve` has charged it.
 * @param request The request that the handler got.
 */
export function reservationOf(request: object): RequestReservation | undefined {
  return ofRequest.get(request);
}
