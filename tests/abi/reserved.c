/* These structs gain members in place of their reserved ones, which abidiff would report. So
 * reserved.suppr hides them from abidiff, and compiling this checks what was released. */
#include <penstock-redis.h>
#include <penstock-rules.h>

#define KEEPS_SIZE(type, size) _Static_assert(sizeof(type) == (size), #type " keeps its size")
#define RELEASED(type, member, its_type, offset)                                                \
    _Static_assert(offsetof(type, member) == (offset) &&                                        \
                       __builtin_types_compatible_p(__typeof__(((type *)0)->member), its_type), \
                   #member " keeps its place and type")

KEEPS_SIZE(penstock_stats, 128);
RELEASED(penstock_stats, keys, uint64_t, 0);
RELEASED(penstock_stats, used_bytes, uint64_t, 8);
RELEASED(penstock_stats, size_bytes, uint64_t, 16);
RELEASED(penstock_stats, evictions, uint64_t, 24);
RELEASED(penstock_stats, merges, uint64_t, 32);
RELEASED(penstock_stats, overflows, uint64_t, 40);
RELEASED(penstock_stats, waiters, uint64_t, 48);
RELEASED(penstock_stats, degraded, uint64_t, 56);
RELEASED(penstock_stats, declined_bans, uint64_t, 64);
RELEASED(penstock_stats, declined_leases, uint64_t, 72);

KEEPS_SIZE(penstock_limit, 64);
RELEASED(penstock_limit, algorithm, penstock_algorithm, 0);
RELEASED(penstock_limit, count, uint64_t, 8);
RELEASED(penstock_limit, period_ns, int64_t, 16);
RELEASED(penstock_limit, capacity, uint64_t, 24);
RELEASED(penstock_limit, ban_ns, int64_t, 32);
RELEASED(penstock_limit, calendar, penstock_calendar, 40);
RELEASED(penstock_limit, billing_day, uint32_t, 44);
RELEASED(penstock_limit, zone, const char *, 48);
RELEASED(penstock_limit, ban_max_ns, int64_t, 56);

KEEPS_SIZE(penstock_options, 96);
RELEASED(penstock_options, store, penstock_store *, 0);
RELEASED(penstock_options, name, const char *, 8);
RELEASED(penstock_options, clock, int64_t (*)(void *), 16);
RELEASED(penstock_options, clock_context, void *, 24);
RELEASED(penstock_options, on_error, penstock_on_error, 32);

KEEPS_SIZE(penstock_decision, 80);
RELEASED(penstock_decision, status, penstock_status, 0);
RELEASED(penstock_decision, verdict, penstock_verdict, 4);
RELEASED(penstock_decision, flags, uint32_t, 8);
RELEASED(penstock_decision, remaining, uint64_t, 16);
RELEASED(penstock_decision, retry_after_ns, int64_t, 24);
RELEASED(penstock_decision, next_ns, int64_t, 32);
RELEASED(penstock_decision, reset_ns, int64_t, 40);
RELEASED(penstock_decision, time_ns, int64_t, 48);
RELEASED(penstock_decision, lease, uint64_t, 56);
RELEASED(penstock_decision, banned_ns, int64_t, 64);

KEEPS_SIZE(penstock_check, 64);
RELEASED(penstock_check, limiter, penstock_limiter *, 0);
RELEASED(penstock_check, key, const void *, 8);
RELEASED(penstock_check, key_size, size_t, 16);
RELEASED(penstock_check, cost, uint64_t, 24);
RELEASED(penstock_check, taken_ns, int64_t, 32);
RELEASED(penstock_check, ban_ns, int64_t, 40);
RELEASED(penstock_check, lease, uint64_t, 48);
RELEASED(penstock_check, flags, uint16_t, 56);
RELEASED(penstock_check, billing_day, uint16_t, 58);

KEEPS_SIZE(penstock_redis_options, 72);
RELEASED(penstock_redis_options, one_shot, bool, 0);
RELEASED(penstock_redis_options, operator_timeout_ns, int64_t, 8);
RELEASED(penstock_redis_options, local_folder, const char *, 16);

KEEPS_SIZE(penstock_rules_options, 136);
RELEASED(penstock_rules_options, store, const char *, 0);
RELEASED(penstock_rules_options, name_prefix, const char *, 8);
RELEASED(penstock_rules_options, name_by_limit_text, bool, 16);
RELEASED(penstock_rules_options, log, penstock_log *, 24);
RELEASED(penstock_rules_options, log_context, void *, 32);
RELEASED(penstock_rules_options, declare_variable, bool (*)(void *, penstock_text), 40);
RELEASED(penstock_rules_options, variable_context, void *, 48);
RELEASED(penstock_rules_options, clock, int64_t (*)(void *), 56);
RELEASED(penstock_rules_options, clock_context, void *, 64);
RELEASED(penstock_rules_options, previous, penstock_rules *, 72);
RELEASED(penstock_rules_options, shared_metrics, penstock_shared_metrics *, 80);
RELEASED(penstock_rules_options, is_prefork, bool, 88);
RELEASED(penstock_rules_options, system_prefix, const char *, 96);
RELEASED(penstock_rules_options, rule_name, const char *, 104);

KEEPS_SIZE(penstock_request, 168);
RELEASED(penstock_request, method, penstock_text, 0);
RELEASED(penstock_request, host, penstock_text, 16);
RELEASED(penstock_request, target, penstock_text, 32);
RELEASED(penstock_request, peer, const struct sockaddr *, 48);
RELEASED(penstock_request, peer_text, penstock_text, 56);
RELEASED(penstock_request, forwarding, penstock_forwarding, 72);
RELEASED(penstock_request, reporting, penstock_reporting, 76);
RELEASED(penstock_request, headers, const penstock_header *, 80);
RELEASED(penstock_request, header_count, size_t, 88);
RELEASED(penstock_request, find_header, penstock_lookup *, 96);
RELEASED(penstock_request, find_variable, penstock_lookup *, 104);
RELEASED(penstock_request, context, void *, 112);
RELEASED(penstock_request, earlier, const struct penstock_transaction *const *, 120);
RELEASED(penstock_request, earlier_count, size_t, 128);
RELEASED(penstock_request, flags, uint64_t, 136);
RELEASED(penstock_request, route, const penstock_route_call *, 144);

KEEPS_SIZE(penstock_response, 96);
RELEASED(penstock_response, status, unsigned, 0);
RELEASED(penstock_response, headers, const penstock_header *, 8);
RELEASED(penstock_response, header_count, size_t, 16);
RELEASED(penstock_response, find_header, penstock_lookup *, 24);
RELEASED(penstock_response, find_variable, penstock_lookup *, 32);
RELEASED(penstock_response, context, void *, 40);

/* This one belongs to the library, and so may grow. */
RELEASED(penstock_answer, status, unsigned, 0);
RELEASED(penstock_answer, flags, unsigned, 4);
RELEASED(penstock_answer, headers, const penstock_header *, 8);
RELEASED(penstock_answer, header_count, size_t, 16);
RELEASED(penstock_answer, content_type, penstock_text, 24);
RELEASED(penstock_answer, body, penstock_text, 40);
RELEASED(penstock_answer, rule, const char *, 56);
RELEASED(penstock_answer, retry_after_s, uint64_t, 64);
RELEASED(penstock_answer, edit_offset, uint64_t, 72);
RELEASED(penstock_answer, edit_size, uint64_t, 80);
RELEASED(penstock_answer, edit_text, penstock_text, 88);
