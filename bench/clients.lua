-- For wrk: requests from 100,000 clients to 1,000 paths, sent `depth` at a time.
-- The arguments are `depth` and how many batches to skip.
local batches, at = {}, 0

function init(arguments)
   local depth = tonumber(arguments[1])
   at = tonumber(arguments[2])
   for batch = 1, 100000 / depth do
      local requests = {}
      for i = 1, depth do
         local n = ((batch - 1) * depth + i) * 7919 % 100000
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
