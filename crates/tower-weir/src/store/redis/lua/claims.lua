-- A bucket has one claim at most: that of the first waiter in the fleet that it has denied. Takes that
-- go after that waiter must leave room for it. A claim takes nothing, and soon runs out.

-- The longest between two tries of a waiter, and how late it may be.
local CLAIM_RENEWED, CLAIM_GRACE = 1e6, 250e3

-- A higher priority goes first, then a lighter client, and then who has been first in a queue for longer.
local function goes_before(claim, turn)
  if not claim or claim.ends <= now then return false end
  if not turn then return true end
  if claim.since == turn.since then return false end
  if claim.tier ~= turn.tier then return claim.tier < turn.tier end
  if claim.usage ~= turn.usage then return claim.usage < turn.usage end
  return turn.since == 0 or claim.since < turn.since
end

-- The claim after a take of `tokens`. `due` is how long they take to come, or nil if they are there.
local function next_claim(claim, turn, tokens, due, is_admitted)
  if turn.claims and due and not goes_before(claim, turn) then
    local ends = now + min(due, CLAIM_RENEWED) + CLAIM_GRACE
    return { since = turn.since, tier = turn.tier, usage = turn.usage, tokens = tokens, ends = ends }
  end
  local is_over = claim and claim.since == turn.since and (is_admitted or not turn.claims)
  return not is_over and claim or nil
end

