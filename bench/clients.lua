-- For wrk: requests from many clients to 1,000 paths, sent `depth` at a time.
-- The arguments are `depth`, how many requests to skip, and the number of clients.
local batches, at = {}, 0

-- More than any server here answers in one run, if the clients do not come round sooner.
local MOST_PREPARED = 200000

function init(arguments)
   local depth, skip, clients = tonumber(arguments[1]), tonumber(arguments[2]), tonumber(arguments[3])
   for batch = 1, math.min(clients, MOST_PREPARED) / depth do
      local requests = {}
      for i = 1, depth do
         local n = (skip + (batch - 1) * depth + i) * 7919 % clients
         local client = string.format("10.%d.%d.%d", n / 65536, n / 256 % 256, n % 256)
         requests[i] = wrk.format("GET", "/v1/" .. n % 1000 .. "/item", {["X-Forwarded-For"] = client})
      end
      batches[batch] = table.concat(requests)
   end
end

function request()
   at = at % #batches + 1
   return batches[at]
end

function done(summary, latency)
   local errors = summary.errors
   local failed = errors.status + errors.connect + errors.read + errors.write + errors.timeout
   io.stderr:write(string.format('{"requests": %d, "errors": %d, "p99": %d, "us": %d}\n',
      summary.requests, failed, latency:percentile(99), summary.duration))
end
