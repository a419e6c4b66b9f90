<abi-corpus version='2.1' architecture='elf-amd-x86_64' soname='libpenstock.so.1'>
  <elf-needed>
    <dependency name='libc.so.6'/>
  </elf-needed>
  <elf-function-symbols>
    <elf-symbol name='penstock_address_key' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_algorithm_name' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_allow' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_allow_batch' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_ban' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_batch' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_cancel_free' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_cancel_new' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_cancel_trigger' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_charge' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_clear' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_close' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_combine' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_decide' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_duration_format' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_duration_parse' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_fingerprint' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_get_limit' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_get_store' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_limit_describe' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_limit_format' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_limit_parse' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_limit_warning' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_limit_window' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_limits_share_usage' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_list' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_meter_add' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_meter_close' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_meter_flush' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_meter_list' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_meter_open' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_meter_prefetch' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_now' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_open' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_peek' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_post' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_refund' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_release' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_renew' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_reset' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_set_limit' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_set_limits' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_status_text' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_stop' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_check_url' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_close' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_flags' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_health' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_is_remote' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_make_room' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_needs_sync' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_open' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_open_shared' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_open_with' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_problems' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_remove_if_copied' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_remove_if_expired' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_retain' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_secret' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_set_size' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_stats' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_sync' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_url_kind' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_url_path' version='PENSTOCK_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_submit' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_take' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_topic_close' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_topic_finish' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_topic_open' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_topic_rewind' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_topic_start' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_unban' version='PENSTOCK_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_version' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_wait' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_wait_until' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_due' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_free' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_start' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_step' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_timeout_ms' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='clock.c' language='LANG_C11'>
    <class-decl name='clock_anchor' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-1'/>
    <var-decl name='pk_clock_anchor' type-id='type-id-1' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='url.c' language='LANG_C11'>
    <function-decl name='penstock_store_url_path' mangled-name='penstock_store_url_path' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_url_path@@PENSTOCK_2.0'>
      <parameter type-id='type-id-2' name='url'/>
      <parameter type-id='type-id-3' name='path'/>
      <parameter type-id='type-id-4' name='size'/>
      <return type-id='type-id-5'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='address.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='type-id-6'/>
    <array-type-def dimensions='1' type-id='type-id-6' size-in-bits='112' id='type-id-7'>
      <subrange length='14' type-id='type-id-8' id='type-id-9'/>
    </array-type-def>
    <class-decl name='sockaddr' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-10'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='sa_family' type-id='type-id-11' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='16'>
        <var-decl name='sa_data' type-id='type-id-7' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='sa_family_t' type-id='type-id-12' id='type-id-11'/>
    <typedef-decl name='size_t' type-id='type-id-8' id='type-id-4'/>
    <type-decl name='unsigned int' size-in-bits='32' id='type-id-13'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='type-id-8'/>
    <type-decl name='unsigned short int' size-in-bits='16' id='type-id-12'/>
    <pointer-type-def type-id='type-id-6' size-in-bits='64' id='type-id-3'/>
    <qualified-type-def type-id='type-id-10' const='yes' id='type-id-14'/>
    <pointer-type-def type-id='type-id-14' size-in-bits='64' id='type-id-15'/>
    <function-decl name='penstock_address_key' mangled-name='penstock_address_key' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_address_key@@PENSTOCK_1.0'>
      <parameter type-id='type-id-15' name='address'/>
      <parameter type-id='type-id-13' name='ipv6_prefix'/>
      <parameter type-id='type-id-3' name='key'/>
      <return type-id='type-id-4'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='decide.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='type-id-5'/>
    <enum-decl name='penstock_operation' id='type-id-16'>
      <underlying-type type-id='type-id-17'/>
      <enumerator name='PENSTOCK_TAKE' value='0'/>
      <enumerator name='PENSTOCK_PEEK' value='1'/>
      <enumerator name='PENSTOCK_CHARGE' value='2'/>
      <enumerator name='PENSTOCK_REFUND' value='3'/>
      <enumerator name='PENSTOCK_REFUND_TAKE' value='4'/>
      <enumerator name='PENSTOCK_BAN' value='5'/>
      <enumerator name='PENSTOCK_RESET' value='6'/>
      <enumerator name='PENSTOCK_RELEASE' value='7'/>
      <enumerator name='PENSTOCK_RENEW' value='8'/>
      <enumerator name='PENSTOCK_UNBAN' value='9'/>
    </enum-decl>
    <enum-decl name='penstock_status' id='type-id-18'>
      <underlying-type type-id='type-id-17'/>
      <enumerator name='PENSTOCK_OK' value='0'/>
      <enumerator name='PENSTOCK_PENDING' value='1'/>
      <enumerator name='PENSTOCK_INVALID' value='2'/>
      <enumerator name='PENSTOCK_NO_MEMORY' value='3'/>
      <enumerator name='PENSTOCK_STOPPED' value='4'/>
      <enumerator name='PENSTOCK_TIMED_OUT' value='5'/>
      <enumerator name='PENSTOCK_CANCELLED' value='6'/>
      <enumerator name='PENSTOCK_TOO_COSTLY' value='7'/>
      <enumerator name='PENSTOCK_FULL' value='8'/>
      <enumerator name='PENSTOCK_UNAVAILABLE' value='9'/>
      <enumerator name='PENSTOCK_DAMAGED' value='10'/>
      <enumerator name='PENSTOCK_MIXED_GROUP' value='11'/>
      <enumerator name='PENSTOCK_WRONG_CLOCK' value='12'/>
      <enumerator name='PENSTOCK_EXPIRED' value='13'/>
    </enum-decl>
    <enum-decl name='penstock_verdict' id='type-id-19'>
      <underlying-type type-id='type-id-17'/>
      <enumerator name='PENSTOCK_DENY' value='0'/>
      <enumerator name='PENSTOCK_ALLOW' value='1'/>
      <enumerator name='PENSTOCK_NEVER' value='2'/>
    </enum-decl>
    <type-decl name='long int' size-in-bits='64' id='type-id-20'/>
    <class-decl name='penstock_check' size-in-bits='512' is-struct='yes' visibility='default' id='type-id-21'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='limiter' type-id='type-id-22' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='key' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key_size' type-id='type-id-4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='cost' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='taken_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='ban_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='lease' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='flags' type-id='type-id-26' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='464'>
        <var-decl name='billing_day' type-id='type-id-26' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='reserved' type-id='type-id-27' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_decision' size-in-bits='640' is-struct='yes' visibility='default' id='type-id-28'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-29' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='verdict' type-id='type-id-30' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='remaining' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='retry_after_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='next_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='reset_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='time_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='lease' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='banned_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='reserved' type-id='type-id-32' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_key' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-33'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='bytes' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='size' type-id='type-id-4' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int64_t' type-id='type-id-20' id='type-id-34'/>
    <typedef-decl name='__uint16_t' type-id='type-id-12' id='type-id-35'/>
    <typedef-decl name='__uint32_t' type-id='type-id-13' id='type-id-36'/>
    <typedef-decl name='__uint64_t' type-id='type-id-8' id='type-id-37'/>
    <typedef-decl name='int64_t' type-id='type-id-34' id='type-id-25'/>
    <typedef-decl name='penstock_check' type-id='type-id-21' id='type-id-38'/>
    <typedef-decl name='penstock_decision' type-id='type-id-28' id='type-id-39'/>
    <typedef-decl name='penstock_key' type-id='type-id-33' id='type-id-40'/>
    <typedef-decl name='penstock_limiter' type-id='type-id-41' id='type-id-42'/>
    <typedef-decl name='penstock_operation' type-id='type-id-16' id='type-id-43'/>
    <typedef-decl name='penstock_status' type-id='type-id-18' id='type-id-29'/>
    <typedef-decl name='penstock_verdict' type-id='type-id-19' id='type-id-30'/>
    <typedef-decl name='uint16_t' type-id='type-id-35' id='type-id-26'/>
    <typedef-decl name='uint32_t' type-id='type-id-36' id='type-id-31'/>
    <typedef-decl name='uint64_t' type-id='type-id-37' id='type-id-24'/>
    <array-type-def dimensions='1' type-id='type-id-31' size-in-bits='32' id='type-id-27'>
      <subrange length='1' type-id='type-id-8' id='type-id-44'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-24' size-in-bits='64' id='type-id-32'>
      <subrange length='1' type-id='type-id-8' id='type-id-44'/>
    </array-type-def>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='type-id-17'/>
    <pointer-type-def type-id='type-id-5' size-in-bits='64' id='type-id-45'/>
    <qualified-type-def type-id='type-id-25' const='yes' id='type-id-46'/>
    <pointer-type-def type-id='type-id-46' size-in-bits='64' id='type-id-47'/>
    <qualified-type-def type-id='type-id-38' const='yes' id='type-id-48'/>
    <pointer-type-def type-id='type-id-48' size-in-bits='64' id='type-id-49'/>
    <qualified-type-def type-id='type-id-40' const='yes' id='type-id-50'/>
    <pointer-type-def type-id='type-id-50' size-in-bits='64' id='type-id-51'/>
    <pointer-type-def type-id='type-id-39' size-in-bits='64' id='type-id-52'/>
    <pointer-type-def type-id='type-id-42' size-in-bits='64' id='type-id-22'/>
    <pointer-type-def type-id='type-id-53' size-in-bits='64' id='type-id-23'/>
    <type-decl name='void' id='type-id-53'/>
    <function-decl name='penstock_decide' mangled-name='penstock_decide' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_decide@@PENSTOCK_1.0'>
      <parameter type-id='type-id-43' name='operation'/>
      <parameter type-id='type-id-49' name='checks'/>
      <parameter type-id='type-id-4' name='count'/>
      <parameter type-id='type-id-25' name='time_ns'/>
      <parameter type-id='type-id-52' name='decision'/>
      <parameter type-id='type-id-52' name='each'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_post' mangled-name='penstock_post' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_post@@PENSTOCK_1.1'>
      <parameter type-id='type-id-43' name='operation'/>
      <parameter type-id='type-id-49' name='checks'/>
      <parameter type-id='type-id-4' name='count'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_take' mangled-name='penstock_take' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_take@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-24' name='cost'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_peek' mangled-name='penstock_peek' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_peek@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-24' name='cost'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_charge' mangled-name='penstock_charge' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_charge@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-24' name='cost'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_reset' mangled-name='penstock_reset' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_reset@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_unban' mangled-name='penstock_unban' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_unban@@PENSTOCK_1.1'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_refund' mangled-name='penstock_refund' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_refund@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-24' name='cost'/>
      <parameter type-id='type-id-25' name='taken_ns'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_ban' mangled-name='penstock_ban' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_ban@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-25' name='ban_ns'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_release' mangled-name='penstock_release' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_release@@PENSTOCK_1.1'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-24' name='lease'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_renew' mangled-name='penstock_renew' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_renew@@PENSTOCK_1.1'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-24' name='lease'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_allow' mangled-name='penstock_allow' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_allow@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <return type-id='type-id-5'/>
    </function-decl>
    <function-decl name='penstock_allow_batch' mangled-name='penstock_allow_batch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_allow_batch@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-51' name='keys'/>
      <parameter type-id='type-id-4' name='count'/>
      <parameter type-id='type-id-45' name='allowed'/>
      <return type-id='type-id-4'/>
    </function-decl>
    <function-decl name='penstock_batch' mangled-name='penstock_batch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_batch@@PENSTOCK_1.0'>
      <parameter type-id='type-id-43' name='operation'/>
      <parameter type-id='type-id-49' name='checks'/>
      <parameter type-id='type-id-4' name='count'/>
      <parameter type-id='type-id-47' name='times_ns'/>
      <parameter type-id='type-id-52' name='each'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <class-decl name='penstock_limiter' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-41'/>
  </abi-instr>
  <abi-instr address-size='64' path='group.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-39' const='yes' id='type-id-54'/>
    <pointer-type-def type-id='type-id-54' size-in-bits='64' id='type-id-55'/>
    <function-decl name='penstock_combine' mangled-name='penstock_combine' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_combine@@PENSTOCK_1.1'>
      <parameter type-id='type-id-55' name='each'/>
      <parameter type-id='type-id-4' name='count'/>
      <return type-id='type-id-39'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='limiter.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-6' size-in-bits='4064' id='type-id-56'>
      <subrange length='508' type-id='type-id-8' id='type-id-57'/>
    </array-type-def>
    <enum-decl name='penstock_algorithm' id='type-id-58'>
      <underlying-type type-id='type-id-17'/>
      <enumerator name='PENSTOCK_TOKEN_BUCKET' value='0'/>
      <enumerator name='PENSTOCK_FIXED_WINDOW' value='1'/>
      <enumerator name='PENSTOCK_SLIDING_LOG' value='2'/>
      <enumerator name='PENSTOCK_SLIDING_COUNTER' value='3'/>
      <enumerator name='PENSTOCK_CONCURRENT' value='4'/>
    </enum-decl>
    <enum-decl name='penstock_calendar' id='type-id-59'>
      <underlying-type type-id='type-id-17'/>
      <enumerator name='PENSTOCK_CALENDAR_NONE' value='0'/>
      <enumerator name='PENSTOCK_CALENDAR_DAY' value='1'/>
      <enumerator name='PENSTOCK_CALENDAR_WEEK' value='2'/>
      <enumerator name='PENSTOCK_CALENDAR_MONTH' value='3'/>
      <enumerator name='PENSTOCK_CALENDAR_YEAR' value='4'/>
    </enum-decl>
    <class-decl name='penstock_entry' size-in-bits='512' is-struct='yes' visibility='default' id='type-id-60'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='fingerprint' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='used' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='left_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='is_protected' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='reserved' type-id='type-id-61' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_error' size-in-bits='4096' is-struct='yes' visibility='default' id='type-id-62'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-29' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='message' type-id='type-id-56' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_limit' size-in-bits='512' is-struct='yes' visibility='default' id='type-id-63'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='algorithm' type-id='type-id-64' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='count' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='period_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='capacity' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='ban_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='calendar' type-id='type-id-65' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='billing_day' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='zone' type-id='type-id-2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='ban_max_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_named_limit' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-66'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='type-id-2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='limit' type-id='type-id-2' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_stats' size-in-bits='1024' is-struct='yes' visibility='default' id='type-id-67'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='keys' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='used_bytes' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='size_bytes' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='evictions' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='merges' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='overflows' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='waiters' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='degraded' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='declined_bans' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='declined_leases' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='reserved' type-id='type-id-68' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='entry_visitor' type-id='type-id-69' id='type-id-70'/>
    <typedef-decl name='penstock_algorithm' type-id='type-id-58' id='type-id-64'/>
    <typedef-decl name='penstock_calendar' type-id='type-id-59' id='type-id-65'/>
    <typedef-decl name='penstock_entry' type-id='type-id-60' id='type-id-71'/>
    <typedef-decl name='penstock_error' type-id='type-id-62' id='type-id-72'/>
    <typedef-decl name='penstock_limit' type-id='type-id-63' id='type-id-73'/>
    <typedef-decl name='penstock_named_limit' type-id='type-id-66' id='type-id-74'/>
    <typedef-decl name='penstock_stats' type-id='type-id-67' id='type-id-75'/>
    <typedef-decl name='penstock_store' type-id='type-id-76' id='type-id-77'/>
    <array-type-def dimensions='1' type-id='type-id-24' size-in-bits='256' id='type-id-61'>
      <subrange length='4' type-id='type-id-8' id='type-id-78'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-24' size-in-bits='384' id='type-id-68'>
      <subrange length='6' type-id='type-id-8' id='type-id-79'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-6' const='yes' id='type-id-80'/>
    <pointer-type-def type-id='type-id-80' size-in-bits='64' id='type-id-2'/>
    <qualified-type-def type-id='type-id-2' const='yes' id='type-id-81'/>
    <pointer-type-def type-id='type-id-81' size-in-bits='64' id='type-id-82'/>
    <qualified-type-def type-id='type-id-71' const='yes' id='type-id-83'/>
    <pointer-type-def type-id='type-id-83' size-in-bits='64' id='type-id-84'/>
    <qualified-type-def type-id='type-id-42' const='yes' id='type-id-85'/>
    <pointer-type-def type-id='type-id-85' size-in-bits='64' id='type-id-86'/>
    <qualified-type-def type-id='type-id-74' const='yes' id='type-id-87'/>
    <pointer-type-def type-id='type-id-87' size-in-bits='64' id='type-id-88'/>
    <qualified-type-def type-id='type-id-77' const='yes' id='type-id-89'/>
    <pointer-type-def type-id='type-id-89' size-in-bits='64' id='type-id-90'/>
    <pointer-type-def type-id='type-id-70' size-in-bits='64' id='type-id-91'/>
    <pointer-type-def type-id='type-id-72' size-in-bits='64' id='type-id-92'/>
    <pointer-type-def type-id='type-id-73' size-in-bits='64' id='type-id-93'/>
    <qualified-type-def type-id='type-id-22' const='yes' id='type-id-94'/>
    <pointer-type-def type-id='type-id-94' size-in-bits='64' id='type-id-95'/>
    <pointer-type-def type-id='type-id-75' size-in-bits='64' id='type-id-96'/>
    <pointer-type-def type-id='type-id-77' size-in-bits='64' id='type-id-97'/>
    <function-decl name='penstock_store_close' mangled-name='penstock_store_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_close@@PENSTOCK_1.0'>
      <parameter type-id='type-id-97' name='store'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-decl name='penstock_store_retain' mangled-name='penstock_store_retain' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_retain@@PENSTOCK_1.1'>
      <parameter type-id='type-id-97' name='store'/>
      <return type-id='type-id-97'/>
    </function-decl>
    <function-decl name='penstock_store_is_remote' mangled-name='penstock_store_is_remote' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_is_remote@@PENSTOCK_1.1'>
      <parameter type-id='type-id-90' name='store'/>
      <return type-id='type-id-5'/>
    </function-decl>
    <function-decl name='penstock_store_stats' mangled-name='penstock_store_stats' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_stats@@PENSTOCK_1.0'>
      <parameter type-id='type-id-97' name='store'/>
      <parameter type-id='type-id-96' name='stats'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_store_problems' mangled-name='penstock_store_problems' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_problems@@PENSTOCK_1.1'>
      <parameter type-id='type-id-97' name='store'/>
      <parameter type-id='type-id-92' name='problems'/>
      <return type-id='type-id-4'/>
    </function-decl>
    <function-decl name='penstock_store_health' mangled-name='penstock_store_health' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_health@@PENSTOCK_1.0'>
      <parameter type-id='type-id-97' name='store'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_store_make_room' mangled-name='penstock_store_make_room' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_make_room@@PENSTOCK_1.1'>
      <parameter type-id='type-id-97' name='store'/>
      <parameter type-id='type-id-88' name='limits'/>
      <parameter type-id='type-id-4' name='count'/>
      <parameter type-id='type-id-95' name='outgoing'/>
      <parameter type-id='type-id-4' name='outgoing_count'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_close' mangled-name='penstock_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_close@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-decl name='penstock_stop' mangled-name='penstock_stop' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_stop@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-decl name='penstock_set_limits' mangled-name='penstock_set_limits' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_set_limits@@PENSTOCK_1.1'>
      <parameter type-id='type-id-95' name='limiters'/>
      <parameter type-id='type-id-82' name='limits'/>
      <parameter type-id='type-id-4' name='count'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_set_limit' mangled-name='penstock_set_limit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_set_limit@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-2' name='limit'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_get_limit' mangled-name='penstock_get_limit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_get_limit@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-93' name='limit'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_clear' mangled-name='penstock_clear' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_clear@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_list' mangled-name='penstock_list' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_list@@PENSTOCK_2.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-91' name='visit'/>
      <parameter type-id='type-id-23' name='context'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_fingerprint' mangled-name='penstock_fingerprint' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_fingerprint@@PENSTOCK_1.1'>
      <parameter type-id='type-id-86' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <return type-id='type-id-24'/>
    </function-decl>
    <function-decl name='penstock_get_store' mangled-name='penstock_get_store' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_get_store@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <return type-id='type-id-97'/>
    </function-decl>
    <function-decl name='penstock_now' mangled-name='penstock_now' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_now@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <return type-id='type-id-25'/>
    </function-decl>
    <class-decl name='penstock_store' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-76'/>
    <function-type size-in-bits='64' id='type-id-69'>
      <parameter type-id='type-id-23'/>
      <parameter type-id='type-id-84'/>
      <return type-id='type-id-53'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='meter.c' language='LANG_C11'>
    <enum-decl name='penstock_on_error' id='type-id-98'>
      <underlying-type type-id='type-id-17'/>
      <enumerator name='PENSTOCK_ON_ERROR_DEFAULT' value='0'/>
      <enumerator name='PENSTOCK_ON_ERROR_LOCAL' value='1'/>
      <enumerator name='PENSTOCK_ON_ERROR_ALLOW' value='2'/>
      <enumerator name='PENSTOCK_ON_ERROR_DENY' value='3'/>
      <enumerator name='PENSTOCK_ON_ERROR_FAIL' value='4'/>
    </enum-decl>
    <class-decl name='penstock_account' size-in-bits='512' is-struct='yes' visibility='default' id='type-id-99'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='key' type-id='type-id-40' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='periods' type-id='type-id-100' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='period_count' type-id='type-id-4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='reserved' type-id='type-id-61' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_meter_query' size-in-bits='512' is-struct='yes' visibility='default' id='type-id-101'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='key' type-id='type-id-51' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='since_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='visit' type-id='type-id-102' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='context' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='reserved' type-id='type-id-61' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_options' size-in-bits='768' is-struct='yes' visibility='default' id='type-id-103'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='store' type-id='type-id-97' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='type-id-2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='clock' type-id='type-id-104' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='clock_context' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='on_error' type-id='type-id-105' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='unused' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='reserved' type-id='type-id-106' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_period' size-in-bits='384' is-struct='yes' visibility='default' id='type-id-107'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='start_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='end_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='next_end_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='limit' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='used' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='kind' type-id='type-id-31' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_reading' size-in-bits='768' is-struct='yes' visibility='default' id='type-id-108'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='period' type-id='type-id-109' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='peak' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='earlier_peak' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='earlier_limit' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='is_pending' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='reserved' type-id='type-id-110' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_usage' size-in-bits='960' is-struct='yes' visibility='default' id='type-id-111'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='key' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='key_size' type-id='type-id-4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='amount' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='time_ns' type-id='type-id-25' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='period' type-id='type-id-109' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='keeps_limit' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='648'>
        <var-decl name='must_be_known' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='656'>
        <var-decl name='flags' type-id='type-id-26' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='receipt' type-id='type-id-100' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='reserved' type-id='type-id-110' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_account' type-id='type-id-99' id='type-id-112'/>
    <typedef-decl name='penstock_meter' type-id='type-id-113' id='type-id-114'/>
    <typedef-decl name='penstock_meter_query' type-id='type-id-101' id='type-id-115'/>
    <typedef-decl name='penstock_on_error' type-id='type-id-98' id='type-id-105'/>
    <typedef-decl name='penstock_options' type-id='type-id-103' id='type-id-116'/>
    <typedef-decl name='penstock_period' type-id='type-id-107' id='type-id-109'/>
    <typedef-decl name='penstock_reading' type-id='type-id-108' id='type-id-117'/>
    <typedef-decl name='penstock_usage' type-id='type-id-111' id='type-id-118'/>
    <array-type-def dimensions='1' type-id='type-id-24' size-in-bits='192' id='type-id-110'>
      <subrange length='3' type-id='type-id-8' id='type-id-119'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-24' size-in-bits='448' id='type-id-106'>
      <subrange length='7' type-id='type-id-8' id='type-id-120'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-112' const='yes' id='type-id-121'/>
    <pointer-type-def type-id='type-id-121' size-in-bits='64' id='type-id-122'/>
    <qualified-type-def type-id='type-id-115' const='yes' id='type-id-123'/>
    <pointer-type-def type-id='type-id-123' size-in-bits='64' id='type-id-124'/>
    <qualified-type-def type-id='type-id-116' const='yes' id='type-id-125'/>
    <pointer-type-def type-id='type-id-125' size-in-bits='64' id='type-id-126'/>
    <qualified-type-def type-id='type-id-109' const='yes' id='type-id-127'/>
    <pointer-type-def type-id='type-id-127' size-in-bits='64' id='type-id-100'/>
    <qualified-type-def type-id='type-id-118' const='yes' id='type-id-128'/>
    <pointer-type-def type-id='type-id-128' size-in-bits='64' id='type-id-129'/>
    <pointer-type-def type-id='type-id-114' size-in-bits='64' id='type-id-130'/>
    <pointer-type-def type-id='type-id-117' size-in-bits='64' id='type-id-131'/>
    <pointer-type-def type-id='type-id-132' size-in-bits='64' id='type-id-104'/>
    <pointer-type-def type-id='type-id-133' size-in-bits='64' id='type-id-102'/>
    <class-decl name='penstock_meter' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-113'/>
    <function-decl name='penstock_meter_open' mangled-name='penstock_meter_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_meter_open@@PENSTOCK_2.0'>
      <parameter type-id='type-id-126' name='options'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-130'/>
    </function-decl>
    <function-decl name='penstock_meter_close' mangled-name='penstock_meter_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_meter_close@@PENSTOCK_2.0'>
      <parameter type-id='type-id-130' name='meter'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-decl name='penstock_meter_add' mangled-name='penstock_meter_add' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_meter_add@@PENSTOCK_2.0'>
      <parameter type-id='type-id-130' name='meter'/>
      <parameter type-id='type-id-129' name='usage'/>
      <parameter type-id='type-id-131' name='reading'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_meter_prefetch' mangled-name='penstock_meter_prefetch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_meter_prefetch@@PENSTOCK_2.0'>
      <parameter type-id='type-id-130' name='meter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-decl name='penstock_meter_flush' mangled-name='penstock_meter_flush' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_meter_flush@@PENSTOCK_2.0'>
      <parameter type-id='type-id-130' name='meter'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_meter_list' mangled-name='penstock_meter_list' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_meter_list@@PENSTOCK_2.0'>
      <parameter type-id='type-id-130' name='meter'/>
      <parameter type-id='type-id-124' name='query'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-132'>
      <parameter type-id='type-id-23'/>
      <return type-id='type-id-25'/>
    </function-type>
    <function-type size-in-bits='64' id='type-id-133'>
      <parameter type-id='type-id-23'/>
      <parameter type-id='type-id-122'/>
      <return type-id='type-id-53'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='status.c' language='LANG_C11'>
    <function-decl name='penstock_version' mangled-name='penstock_version' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_version@@PENSTOCK_1.0'>
      <return type-id='type-id-2'/>
    </function-decl>
    <function-decl name='penstock_status_text' mangled-name='penstock_status_text' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_status_text@@PENSTOCK_1.0'>
      <parameter type-id='type-id-29' name='status'/>
      <return type-id='type-id-2'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='topic.c' language='LANG_C11'>
    <enum-decl name='penstock_topic_operation' id='type-id-134'>
      <underlying-type type-id='type-id-17'/>
      <enumerator name='PENSTOCK_TOPIC_APPEND' value='0'/>
      <enumerator name='PENSTOCK_TOPIC_READ' value='1'/>
      <enumerator name='PENSTOCK_TOPIC_COMPACT' value='2'/>
    </enum-decl>
    <class-decl name='penstock_topic_result' size-in-bits='576' is-struct='yes' visibility='default' id='type-id-135'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='bytes' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='size' type-id='type-id-4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='is_from_start' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='summary_bytes' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='appended_bytes' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='reserved' type-id='type-id-61' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_topic' type-id='type-id-136' id='type-id-137'/>
    <typedef-decl name='penstock_topic_operation' type-id='type-id-134' id='type-id-138'/>
    <typedef-decl name='penstock_topic_result' type-id='type-id-135' id='type-id-139'/>
    <pointer-type-def type-id='type-id-137' size-in-bits='64' id='type-id-140'/>
    <pointer-type-def type-id='type-id-139' size-in-bits='64' id='type-id-141'/>
    <class-decl name='penstock_topic' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-136'/>
    <function-decl name='penstock_topic_open' mangled-name='penstock_topic_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_topic_open@@PENSTOCK_1.1'>
      <parameter type-id='type-id-97' name='store'/>
      <parameter type-id='type-id-2' name='name'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-140'/>
    </function-decl>
    <function-decl name='penstock_topic_start' mangled-name='penstock_topic_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_topic_start@@PENSTOCK_1.1'>
      <parameter type-id='type-id-140' name='topic'/>
      <parameter type-id='type-id-138' name='operation'/>
      <parameter type-id='type-id-23' name='bytes'/>
      <parameter type-id='type-id-4' name='size'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_topic_finish' mangled-name='penstock_topic_finish' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_topic_finish@@PENSTOCK_1.1'>
      <parameter type-id='type-id-140' name='topic'/>
      <parameter type-id='type-id-5' name='waits'/>
      <parameter type-id='type-id-141' name='result'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_topic_rewind' mangled-name='penstock_topic_rewind' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_topic_rewind@@PENSTOCK_1.1'>
      <parameter type-id='type-id-140' name='topic'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-decl name='penstock_topic_close' mangled-name='penstock_topic_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_topic_close@@PENSTOCK_1.1'>
      <parameter type-id='type-id-140' name='topic'/>
      <return type-id='type-id-53'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='wait.c' language='LANG_C11'>
    <typedef-decl name='penstock_cancel' type-id='type-id-142' id='type-id-143'/>
    <pointer-type-def type-id='type-id-143' size-in-bits='64' id='type-id-144'/>
    <class-decl name='penstock_limiter' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-145'/>
    <class-decl name='penstock_cancel' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-142'/>
    <function-decl name='penstock_wait_until' mangled-name='penstock_wait_until' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_wait_until@@PENSTOCK_1.0'>
      <parameter type-id='type-id-49' name='checks'/>
      <parameter type-id='type-id-4' name='count'/>
      <parameter type-id='type-id-25' name='deadline_ns'/>
      <parameter type-id='type-id-144' name='cancel'/>
      <parameter type-id='type-id-52' name='decision'/>
      <parameter type-id='type-id-52' name='each'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_wait' mangled-name='penstock_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_wait@@PENSTOCK_1.0'>
      <parameter type-id='type-id-22' name='limiter'/>
      <parameter type-id='type-id-23' name='key'/>
      <parameter type-id='type-id-4' name='key_size'/>
      <parameter type-id='type-id-24' name='cost'/>
      <parameter type-id='type-id-25' name='timeout_ns'/>
      <parameter type-id='type-id-144' name='cancel'/>
      <parameter type-id='type-id-52' name='decision'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_cancel_new' mangled-name='penstock_cancel_new' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_cancel_new@@PENSTOCK_1.0'>
      <return type-id='type-id-144'/>
    </function-decl>
    <function-decl name='penstock_cancel_trigger' mangled-name='penstock_cancel_trigger' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_cancel_trigger@@PENSTOCK_1.0'>
      <parameter type-id='type-id-144' name='cancel'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-decl name='penstock_cancel_free' mangled-name='penstock_cancel_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_cancel_free@@PENSTOCK_1.0'>
      <parameter type-id='type-id-144' name='cancel'/>
      <return type-id='type-id-53'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='waiter.c' language='LANG_C11'>
    <type-decl name='int' size-in-bits='32' id='type-id-146'/>
    <typedef-decl name='penstock_waiter' type-id='type-id-147' id='type-id-148'/>
    <typedef-decl name='penstock_wake' type-id='type-id-149' id='type-id-150'/>
    <qualified-type-def type-id='type-id-148' const='yes' id='type-id-151'/>
    <pointer-type-def type-id='type-id-151' size-in-bits='64' id='type-id-152'/>
    <pointer-type-def type-id='type-id-148' size-in-bits='64' id='type-id-153'/>
    <pointer-type-def type-id='type-id-153' size-in-bits='64' id='type-id-154'/>
    <pointer-type-def type-id='type-id-150' size-in-bits='64' id='type-id-155'/>
    <class-decl name='penstock_waiter' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-147'/>
    <function-decl name='penstock_waiter_start' mangled-name='penstock_waiter_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_start@@PENSTOCK_1.0'>
      <parameter type-id='type-id-49' name='checks'/>
      <parameter type-id='type-id-4' name='count'/>
      <parameter type-id='type-id-25' name='deadline_ns'/>
      <parameter type-id='type-id-155' name='wake'/>
      <parameter type-id='type-id-23' name='context'/>
      <parameter type-id='type-id-154' name='waiter'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_submit' mangled-name='penstock_submit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_submit@@PENSTOCK_1.0'>
      <parameter type-id='type-id-43' name='operation'/>
      <parameter type-id='type-id-49' name='checks'/>
      <parameter type-id='type-id-4' name='count'/>
      <parameter type-id='type-id-25' name='time_ns'/>
      <parameter type-id='type-id-155' name='wake'/>
      <parameter type-id='type-id-23' name='context'/>
      <parameter type-id='type-id-154' name='waiter'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_waiter_step' mangled-name='penstock_waiter_step' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_step@@PENSTOCK_1.0'>
      <parameter type-id='type-id-153' name='waiter'/>
      <parameter type-id='type-id-52' name='decision'/>
      <parameter type-id='type-id-52' name='each'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_waiter_due' mangled-name='penstock_waiter_due' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_due@@PENSTOCK_1.0'>
      <parameter type-id='type-id-152' name='waiter'/>
      <return type-id='type-id-25'/>
    </function-decl>
    <function-decl name='penstock_waiter_timeout_ms' mangled-name='penstock_waiter_timeout_ms' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_timeout_ms@@PENSTOCK_1.0'>
      <parameter type-id='type-id-152' name='waiter'/>
      <return type-id='type-id-146'/>
    </function-decl>
    <function-decl name='penstock_waiter_free' mangled-name='penstock_waiter_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_free@@PENSTOCK_1.0'>
      <parameter type-id='type-id-153' name='waiter'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-149'>
      <parameter type-id='type-id-23'/>
      <return type-id='type-id-53'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='describe.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-73' const='yes' id='type-id-156'/>
    <pointer-type-def type-id='type-id-156' size-in-bits='64' id='type-id-157'/>
    <pointer-type-def type-id='type-id-25' size-in-bits='64' id='type-id-158'/>
    <function-decl name='penstock_algorithm_name' mangled-name='penstock_algorithm_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_algorithm_name@@PENSTOCK_1.0'>
      <parameter type-id='type-id-64' name='algorithm'/>
      <return type-id='type-id-2'/>
    </function-decl>
    <function-decl name='penstock_duration_format' mangled-name='penstock_duration_format' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_duration_format@@PENSTOCK_1.0'>
      <parameter type-id='type-id-25' name='duration_ns'/>
      <parameter type-id='type-id-3' name='text'/>
      <return type-id='type-id-3'/>
    </function-decl>
    <function-decl name='penstock_limit_format' mangled-name='penstock_limit_format' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_limit_format@@PENSTOCK_1.0'>
      <parameter type-id='type-id-157' name='limit'/>
      <parameter type-id='type-id-3' name='text'/>
      <return type-id='type-id-3'/>
    </function-decl>
    <function-decl name='penstock_limit_describe' mangled-name='penstock_limit_describe' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_limit_describe@@PENSTOCK_1.1'>
      <parameter type-id='type-id-157' name='limit'/>
      <parameter type-id='type-id-3' name='text'/>
      <return type-id='type-id-3'/>
    </function-decl>
    <function-decl name='penstock_limit_warning' mangled-name='penstock_limit_warning' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_limit_warning@@PENSTOCK_1.1'>
      <parameter type-id='type-id-157' name='limit'/>
      <return type-id='type-id-2'/>
    </function-decl>
    <function-decl name='penstock_limits_share_usage' mangled-name='penstock_limits_share_usage' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_limits_share_usage@@PENSTOCK_1.1'>
      <parameter type-id='type-id-157' name='limit'/>
      <parameter type-id='type-id-157' name='other'/>
      <return type-id='type-id-5'/>
    </function-decl>
    <function-decl name='penstock_limit_window' mangled-name='penstock_limit_window' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_limit_window@@PENSTOCK_1.1'>
      <parameter type-id='type-id-157' name='limit'/>
      <parameter type-id='type-id-13' name='billing_day'/>
      <parameter type-id='type-id-25' name='time_ns'/>
      <parameter type-id='type-id-158' name='start_ns'/>
      <parameter type-id='type-id-158' name='end_ns'/>
      <return type-id='type-id-29'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='parse.c' language='LANG_C11'>
    <function-decl name='penstock_limit_parse' mangled-name='penstock_limit_parse' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_limit_parse@@PENSTOCK_1.0'>
      <parameter type-id='type-id-2' name='text'/>
      <parameter type-id='type-id-93' name='limit'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_duration_parse' mangled-name='penstock_duration_parse' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_duration_parse@@PENSTOCK_1.0'>
      <parameter type-id='type-id-2' name='text'/>
      <parameter type-id='type-id-158' name='duration_ns'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='list.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-159' const='yes' id='type-id-160'/>
    <class-decl name='meter_ops' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-159'/>
    <var-decl name='pk_table_meters' type-id='type-id-160' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='store.c' language='LANG_C11'>
    <class-decl name='penstock_store_options' size-in-bits='576' is-struct='yes' visibility='default' id='type-id-161'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='must_exist' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='secret' type-id='type-id-162' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='reserved' type-id='type-id-68' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_store_options' type-id='type-id-161' id='type-id-163'/>
    <array-type-def dimensions='1' type-id='type-id-24' size-in-bits='128' id='type-id-162'>
      <subrange length='2' type-id='type-id-8' id='type-id-164'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-163' const='yes' id='type-id-165'/>
    <pointer-type-def type-id='type-id-165' size-in-bits='64' id='type-id-166'/>
    <pointer-type-def type-id='type-id-24' size-in-bits='64' id='type-id-167'/>
    <function-decl name='penstock_store_open_with' mangled-name='penstock_store_open_with' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_open_with@@PENSTOCK_2.0'>
      <parameter type-id='type-id-2' name='url'/>
      <parameter type-id='type-id-166' name='options'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-97'/>
    </function-decl>
    <function-decl name='penstock_store_open' mangled-name='penstock_store_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_open@@PENSTOCK_1.0'>
      <parameter type-id='type-id-2' name='url'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-97'/>
    </function-decl>
    <function-decl name='penstock_store_open_shared' mangled-name='penstock_store_open_shared' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_open_shared@@PENSTOCK_1.1'>
      <parameter type-id='type-id-24' name='size_bytes'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-97'/>
    </function-decl>
    <function-decl name='penstock_open' mangled-name='penstock_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_open@@PENSTOCK_1.0'>
      <parameter type-id='type-id-2' name='limit'/>
      <parameter type-id='type-id-126' name='options'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-22'/>
    </function-decl>
    <function-decl name='penstock_store_flags' mangled-name='penstock_store_flags' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_flags@@PENSTOCK_2.0'>
      <parameter type-id='type-id-90' name='store'/>
      <return type-id='type-id-13'/>
    </function-decl>
    <function-decl name='penstock_store_secret' mangled-name='penstock_store_secret' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_secret@@PENSTOCK_2.0'>
      <parameter type-id='type-id-90' name='store'/>
      <parameter type-id='type-id-167' name='secret'/>
      <return type-id='type-id-53'/>
    </function-decl>
    <function-decl name='penstock_store_set_size' mangled-name='penstock_store_set_size' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_set_size@@PENSTOCK_2.0'>
      <parameter type-id='type-id-97' name='store'/>
      <parameter type-id='type-id-24' name='size_bytes'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_store_needs_sync' mangled-name='penstock_store_needs_sync' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_needs_sync@@PENSTOCK_2.0'>
      <parameter type-id='type-id-97' name='store'/>
      <return type-id='type-id-5'/>
    </function-decl>
    <function-decl name='penstock_store_sync' mangled-name='penstock_store_sync' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_sync@@PENSTOCK_2.0'>
      <parameter type-id='type-id-97' name='store'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
    <function-decl name='penstock_store_remove_if_expired' mangled-name='penstock_store_remove_if_expired' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_remove_if_expired@@PENSTOCK_2.0'>
      <parameter type-id='type-id-2' name='url'/>
      <return type-id='type-id-5'/>
    </function-decl>
    <function-decl name='penstock_store_remove_if_copied' mangled-name='penstock_store_remove_if_copied' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_remove_if_copied@@PENSTOCK_2.0'>
      <parameter type-id='type-id-2' name='url'/>
      <parameter type-id='type-id-24' name='metered'/>
      <return type-id='type-id-5'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='topic.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-168' const='yes' id='type-id-169'/>
    <class-decl name='topic_ops' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-168'/>
    <var-decl name='pk_table_topics' type-id='type-id-169' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='url.c' language='LANG_C11'>
    <enum-decl name='penstock_store_kind' id='type-id-170'>
      <underlying-type type-id='type-id-17'/>
      <enumerator name='PENSTOCK_STORE_OTHER' value='0'/>
      <enumerator name='PENSTOCK_STORE_MEMORY' value='1'/>
      <enumerator name='PENSTOCK_STORE_FILE' value='2'/>
    </enum-decl>
    <typedef-decl name='penstock_store_kind' type-id='type-id-170' id='type-id-171'/>
    <function-decl name='penstock_store_url_kind' mangled-name='penstock_store_url_kind' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_url_kind@@PENSTOCK_2.0'>
      <parameter type-id='type-id-2' name='url'/>
      <return type-id='type-id-171'/>
    </function-decl>
    <function-decl name='penstock_store_check_url' mangled-name='penstock_store_check_url' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_check_url@@PENSTOCK_1.1'>
      <parameter type-id='type-id-2' name='url'/>
      <parameter type-id='type-id-167' name='size_bytes'/>
      <parameter type-id='type-id-92' name='error'/>
      <return type-id='type-id-29'/>
    </function-decl>
  </abi-instr>
</abi-corpus>
