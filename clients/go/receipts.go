package redisrl

import (
	"strconv"
	"strings"
	"sync"
)

const (
	clusterSlots    = 16384
	maxReceiptBytes = 256
	maxHeadBytes    = 128
)

// NewReceipt returns a random name for a receipt, in the cluster slot of key. It starts as key does,
// so that an ACL's key pattern covers both.
// Like a key, it is without [Options.Prefix].
func (c *Client) NewReceipt(key string) string {
	return strings.TrimPrefix(c.receiptBeside(c.prefixed(key)), c.options.Prefix)
}

// leavesRoomForReceipts says whether a receipt in any key's slot can start with the prefix.
func leavesRoomForReceipts(prefix string) bool {
	return len(prefix) <= maxHeadBytes && (!strings.ContainsAny(prefix, "{}") || hashTag(prefix) != prefix)
}

func (c *Client) receiptBeside(key string) string {
	head, owner, slot := key[:min(len(key), maxHeadBytes)], c.NewOwner(), slotOf(hashTag(key))
	for _, name := range []string{head + ":" + owner, head + ":{" + head + "}:" + owner} {
		if len(name) <= maxReceiptBytes && hashTag(name) != name && slotOf(hashTag(name)) == slot {
			return name
		}
	}
	// A key that is empty, long or has a stray brace cannot be its own tag.
	if brace := strings.IndexAny(head, "{}"); brace >= 0 {
		head = head[:brace]
	}
	return head + ":{" + strconv.Itoa(int(tagsBySlot()[slot])) + "}:" + owner
}

// hashTag is the part of a key that decides its slot.
func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, isClosed := strings.Cut(rest, "}"); isClosed && tag != "" {
		return tag
	}
	return key
}

// slotOf is the CRC-16/XMODEM of a tag, which go-redis keeps to itself.
func slotOf(tag string) int {
	var crc uint16
	for index := range len(tag) {
		crc ^= uint16(tag[index]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc) % clusterSlots
}

// tagsBySlot has, for each slot, a number whose digits hash to it.
var tagsBySlot = sync.OnceValue(func() *[clusterSlots]int32 {
	var tags [clusterSlots]int32
	for number, found := 1, 0; found < clusterSlots; number++ {
		if slot := slotOf(strconv.Itoa(number)); tags[slot] == 0 {
			tags[slot] = int32(number)
			found++
		}
	}
	return &tags
})
