-- Each recent writer's last number, by which a write is applied only once. The usage script has them too.

local RECEIPT_BYTES = 18

-- The last number of this writer that the bucket has applied, and where its receipt is.
local function last_applied(bucket)
  local position = bucket.receipts:find(writer, 1, true)
  if not position then return 0 end
  return unpack_from('>I6', bucket.receipts, position + 8), position
end

-- Replaces this writer's receipt. Those that have run out go when a new writer comes.
local function add_receipt(bucket, number, deadline)
  local RECEIPT, MOST_RECEIPTS = '>c8I6I4', 512
  local receipts, ends_s = bucket.receipts, ceil(deadline / 1e6)
  local _, position = last_applied(bucket)
  if position then
    ends_s = max(ends_s, (unpack_from('>I4', receipts, position + 14)))
    receipts = receipts:sub(1, position - 1) .. receipts:sub(position + RECEIPT_BYTES)
  else
    local kept = {}
    for start = max(1, #receipts - (MOST_RECEIPTS - 1) * RECEIPT_BYTES + 1), #receipts, RECEIPT_BYTES do
      if unpack_from('>I4', receipts, start + 14) * 1e6 >= now then
        kept[#kept + 1] = receipts:sub(start, start + RECEIPT_BYTES - 1)
      end
    end
    receipts = table.concat(kept)
  end
  bucket.receipts = receipts .. pack(RECEIPT, writer, number, ends_s)
  bucket.kept_ms = max(bucket.kept_ms, ends_s * 1000)
end

