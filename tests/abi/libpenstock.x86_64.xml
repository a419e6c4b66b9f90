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
    <elf-symbol name='penstock_decide' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_duration_format' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_duration_parse' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_get_limit' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_get_store' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_limit_format' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_limit_parse' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_now' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_open' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_peek' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_refund' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_reset' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_set_limit' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_status_text' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_stop' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_close' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_health' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_open' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_stats' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_submit' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_take' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_version' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_wait' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_wait_until' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_due' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_free' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_start' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_step' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_waiter_timeout_ms' version='PENSTOCK_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='address.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='type-id-1'/>
    <array-type-def dimensions='1' type-id='type-id-1' size-in-bits='112' id='type-id-2'>
      <subrange length='14' type-id='type-id-3' id='type-id-4'/>
    </array-type-def>
    <class-decl name='sockaddr' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-5'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='sa_family' type-id='type-id-6' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='16'>
        <var-decl name='sa_data' type-id='type-id-2' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='sa_family_t' type-id='type-id-7' id='type-id-6'/>
    <typedef-decl name='size_t' type-id='type-id-3' id='type-id-8'/>
    <type-decl name='unsigned int' size-in-bits='32' id='type-id-9'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='type-id-3'/>
    <type-decl name='unsigned short int' size-in-bits='16' id='type-id-7'/>
    <pointer-type-def type-id='type-id-1' size-in-bits='64' id='type-id-10'/>
    <qualified-type-def type-id='type-id-5' const='yes' id='type-id-11'/>
    <pointer-type-def type-id='type-id-11' size-in-bits='64' id='type-id-12'/>
    <function-decl name='penstock_address_key' mangled-name='penstock_address_key' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_address_key@@PENSTOCK_1.0'>
      <parameter type-id='type-id-12' name='address'/>
      <parameter type-id='type-id-9' name='ipv6_prefix'/>
      <parameter type-id='type-id-10' name='key'/>
      <return type-id='type-id-8'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='clock.c' language='LANG_C11'>
    <class-decl name='clock_anchor' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-13'/>
    <var-decl name='pk_clock_anchor' type-id='type-id-13' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='decide.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='type-id-14'/>
    <enum-decl name='penstock_operation' id='type-id-15'>
      <underlying-type type-id='type-id-16'/>
      <enumerator name='PENSTOCK_TAKE' value='0'/>
      <enumerator name='PENSTOCK_PEEK' value='1'/>
      <enumerator name='PENSTOCK_CHARGE' value='2'/>
      <enumerator name='PENSTOCK_REFUND' value='3'/>
      <enumerator name='PENSTOCK_REFUND_TAKE' value='4'/>
      <enumerator name='PENSTOCK_BAN' value='5'/>
      <enumerator name='PENSTOCK_RESET' value='6'/>
    </enum-decl>
    <enum-decl name='penstock_status' id='type-id-17'>
      <underlying-type type-id='type-id-16'/>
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
    </enum-decl>
    <enum-decl name='penstock_verdict' id='type-id-18'>
      <underlying-type type-id='type-id-16'/>
      <enumerator name='PENSTOCK_DENY' value='0'/>
      <enumerator name='PENSTOCK_ALLOW' value='1'/>
      <enumerator name='PENSTOCK_NEVER' value='2'/>
    </enum-decl>
    <type-decl name='long int' size-in-bits='64' id='type-id-19'/>
    <class-decl name='penstock_check' size-in-bits='512' is-struct='yes' visibility='default' id='type-id-20'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='limiter' type-id='type-id-21' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='key' type-id='type-id-22' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key_size' type-id='type-id-8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='cost' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='taken_ns' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='ban_ns' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='reserved' type-id='type-id-25' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_decision' size-in-bits='640' is-struct='yes' visibility='default' id='type-id-26'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-27' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='verdict' type-id='type-id-28' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='type-id-29' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='remaining' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='retry_after_ns' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='next_ns' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='reset_ns' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='time_ns' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='reserved' type-id='type-id-30' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_key' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-31'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='bytes' type-id='type-id-22' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='size' type-id='type-id-8' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int64_t' type-id='type-id-19' id='type-id-32'/>
    <typedef-decl name='__uint32_t' type-id='type-id-9' id='type-id-33'/>
    <typedef-decl name='__uint64_t' type-id='type-id-3' id='type-id-34'/>
    <typedef-decl name='int64_t' type-id='type-id-32' id='type-id-24'/>
    <typedef-decl name='penstock_check' type-id='type-id-20' id='type-id-35'/>
    <typedef-decl name='penstock_decision' type-id='type-id-26' id='type-id-36'/>
    <typedef-decl name='penstock_key' type-id='type-id-31' id='type-id-37'/>
    <typedef-decl name='penstock_limiter' type-id='type-id-38' id='type-id-39'/>
    <typedef-decl name='penstock_operation' type-id='type-id-15' id='type-id-40'/>
    <typedef-decl name='penstock_status' type-id='type-id-17' id='type-id-27'/>
    <typedef-decl name='penstock_verdict' type-id='type-id-18' id='type-id-28'/>
    <typedef-decl name='uint32_t' type-id='type-id-33' id='type-id-29'/>
    <typedef-decl name='uint64_t' type-id='type-id-34' id='type-id-23'/>
    <array-type-def dimensions='1' type-id='type-id-23' size-in-bits='128' id='type-id-25'>
      <subrange length='2' type-id='type-id-3' id='type-id-41'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-23' size-in-bits='192' id='type-id-30'>
      <subrange length='3' type-id='type-id-3' id='type-id-42'/>
    </array-type-def>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='type-id-16'/>
    <pointer-type-def type-id='type-id-14' size-in-bits='64' id='type-id-43'/>
    <qualified-type-def type-id='type-id-24' const='yes' id='type-id-44'/>
    <pointer-type-def type-id='type-id-44' size-in-bits='64' id='type-id-45'/>
    <qualified-type-def type-id='type-id-35' const='yes' id='type-id-46'/>
    <pointer-type-def type-id='type-id-46' size-in-bits='64' id='type-id-47'/>
    <qualified-type-def type-id='type-id-37' const='yes' id='type-id-48'/>
    <pointer-type-def type-id='type-id-48' size-in-bits='64' id='type-id-49'/>
    <pointer-type-def type-id='type-id-36' size-in-bits='64' id='type-id-50'/>
    <pointer-type-def type-id='type-id-39' size-in-bits='64' id='type-id-21'/>
    <pointer-type-def type-id='type-id-51' size-in-bits='64' id='type-id-22'/>
    <type-decl name='void' id='type-id-51'/>
    <class-decl name='penstock_limiter' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-38'/>
    <function-decl name='penstock_decide' mangled-name='penstock_decide' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_decide@@PENSTOCK_1.0'>
      <parameter type-id='type-id-40' name='operation'/>
      <parameter type-id='type-id-47' name='checks'/>
      <parameter type-id='type-id-8' name='count'/>
      <parameter type-id='type-id-24' name='time_ns'/>
      <parameter type-id='type-id-50' name='decision'/>
      <parameter type-id='type-id-50' name='each'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_take' mangled-name='penstock_take' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_take@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-22' name='key'/>
      <parameter type-id='type-id-8' name='key_size'/>
      <parameter type-id='type-id-23' name='cost'/>
      <parameter type-id='type-id-50' name='decision'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_peek' mangled-name='penstock_peek' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_peek@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-22' name='key'/>
      <parameter type-id='type-id-8' name='key_size'/>
      <parameter type-id='type-id-23' name='cost'/>
      <parameter type-id='type-id-50' name='decision'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_charge' mangled-name='penstock_charge' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_charge@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-22' name='key'/>
      <parameter type-id='type-id-8' name='key_size'/>
      <parameter type-id='type-id-23' name='cost'/>
      <parameter type-id='type-id-50' name='decision'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_reset' mangled-name='penstock_reset' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_reset@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-22' name='key'/>
      <parameter type-id='type-id-8' name='key_size'/>
      <parameter type-id='type-id-50' name='decision'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_refund' mangled-name='penstock_refund' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_refund@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-22' name='key'/>
      <parameter type-id='type-id-8' name='key_size'/>
      <parameter type-id='type-id-23' name='cost'/>
      <parameter type-id='type-id-24' name='taken_ns'/>
      <parameter type-id='type-id-50' name='decision'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_ban' mangled-name='penstock_ban' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_ban@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-22' name='key'/>
      <parameter type-id='type-id-8' name='key_size'/>
      <parameter type-id='type-id-24' name='ban_ns'/>
      <parameter type-id='type-id-50' name='decision'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_allow' mangled-name='penstock_allow' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_allow@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-22' name='key'/>
      <parameter type-id='type-id-8' name='key_size'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='penstock_allow_batch' mangled-name='penstock_allow_batch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_allow_batch@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-49' name='keys'/>
      <parameter type-id='type-id-8' name='count'/>
      <parameter type-id='type-id-43' name='allowed'/>
      <return type-id='type-id-8'/>
    </function-decl>
    <function-decl name='penstock_batch' mangled-name='penstock_batch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_batch@@PENSTOCK_1.0'>
      <parameter type-id='type-id-40' name='operation'/>
      <parameter type-id='type-id-47' name='checks'/>
      <parameter type-id='type-id-8' name='count'/>
      <parameter type-id='type-id-45' name='times_ns'/>
      <parameter type-id='type-id-50' name='each'/>
      <return type-id='type-id-27'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='limit.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-1' size-in-bits='4064' id='type-id-52'>
      <subrange length='508' type-id='type-id-3' id='type-id-53'/>
    </array-type-def>
    <enum-decl name='penstock_algorithm' id='type-id-54'>
      <underlying-type type-id='type-id-16'/>
      <enumerator name='PENSTOCK_TOKEN_BUCKET' value='0'/>
      <enumerator name='PENSTOCK_FIXED_WINDOW' value='1'/>
      <enumerator name='PENSTOCK_SLIDING_LOG' value='2'/>
      <enumerator name='PENSTOCK_SLIDING_COUNTER' value='3'/>
    </enum-decl>
    <class-decl name='penstock_error' size-in-bits='4096' is-struct='yes' visibility='default' id='type-id-55'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-27' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='message' type-id='type-id-52' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_limit' size-in-bits='512' is-struct='yes' visibility='default' id='type-id-56'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='algorithm' type-id='type-id-57' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='count' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='period_ns' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='capacity' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='ban_ns' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='reserved' type-id='type-id-30' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_algorithm' type-id='type-id-54' id='type-id-57'/>
    <typedef-decl name='penstock_error' type-id='type-id-55' id='type-id-58'/>
    <typedef-decl name='penstock_limit' type-id='type-id-56' id='type-id-59'/>
    <qualified-type-def type-id='type-id-1' const='yes' id='type-id-60'/>
    <pointer-type-def type-id='type-id-60' size-in-bits='64' id='type-id-61'/>
    <qualified-type-def type-id='type-id-59' const='yes' id='type-id-62'/>
    <pointer-type-def type-id='type-id-62' size-in-bits='64' id='type-id-63'/>
    <pointer-type-def type-id='type-id-24' size-in-bits='64' id='type-id-64'/>
    <pointer-type-def type-id='type-id-58' size-in-bits='64' id='type-id-65'/>
    <pointer-type-def type-id='type-id-59' size-in-bits='64' id='type-id-66'/>
    <function-decl name='penstock_limit_parse' mangled-name='penstock_limit_parse' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_limit_parse@@PENSTOCK_1.0'>
      <parameter type-id='type-id-61' name='text'/>
      <parameter type-id='type-id-66' name='limit'/>
      <parameter type-id='type-id-65' name='error'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_duration_parse' mangled-name='penstock_duration_parse' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_duration_parse@@PENSTOCK_1.0'>
      <parameter type-id='type-id-61' name='text'/>
      <parameter type-id='type-id-64' name='duration_ns'/>
      <parameter type-id='type-id-65' name='error'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_algorithm_name' mangled-name='penstock_algorithm_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_algorithm_name@@PENSTOCK_1.0'>
      <parameter type-id='type-id-57' name='algorithm'/>
      <return type-id='type-id-61'/>
    </function-decl>
    <function-decl name='penstock_duration_format' mangled-name='penstock_duration_format' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_duration_format@@PENSTOCK_1.0'>
      <parameter type-id='type-id-24' name='duration_ns'/>
      <parameter type-id='type-id-10' name='text'/>
      <return type-id='type-id-10'/>
    </function-decl>
    <function-decl name='penstock_limit_format' mangled-name='penstock_limit_format' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_limit_format@@PENSTOCK_1.0'>
      <parameter type-id='type-id-63' name='limit'/>
      <parameter type-id='type-id-10' name='text'/>
      <return type-id='type-id-10'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='limiter.c' language='LANG_C11'>
    <class-decl name='penstock_options' size-in-bits='768' is-struct='yes' visibility='default' id='type-id-67'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='store' type-id='type-id-68' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='type-id-61' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='clock' type-id='type-id-69' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='clock_context' type-id='type-id-22' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='reserved' type-id='type-id-70' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_stats' size-in-bits='1024' is-struct='yes' visibility='default' id='type-id-71'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='keys' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='used_bytes' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='size_bytes' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='evictions' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='merges' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='overflows' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='waiters' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='degraded' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='reserved' type-id='type-id-70' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_options' type-id='type-id-67' id='type-id-72'/>
    <typedef-decl name='penstock_stats' type-id='type-id-71' id='type-id-73'/>
    <typedef-decl name='penstock_store' type-id='type-id-74' id='type-id-75'/>
    <array-type-def dimensions='1' type-id='type-id-23' size-in-bits='512' id='type-id-70'>
      <subrange length='8' type-id='type-id-3' id='type-id-76'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-72' const='yes' id='type-id-77'/>
    <pointer-type-def type-id='type-id-77' size-in-bits='64' id='type-id-78'/>
    <pointer-type-def type-id='type-id-73' size-in-bits='64' id='type-id-79'/>
    <pointer-type-def type-id='type-id-75' size-in-bits='64' id='type-id-68'/>
    <pointer-type-def type-id='type-id-80' size-in-bits='64' id='type-id-69'/>
    <class-decl name='penstock_store' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-74'/>
    <function-decl name='penstock_store_close' mangled-name='penstock_store_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_close@@PENSTOCK_1.0'>
      <parameter type-id='type-id-68' name='store'/>
      <return type-id='type-id-51'/>
    </function-decl>
    <function-decl name='penstock_store_stats' mangled-name='penstock_store_stats' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_stats@@PENSTOCK_1.0'>
      <parameter type-id='type-id-68' name='store'/>
      <parameter type-id='type-id-79' name='stats'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_store_health' mangled-name='penstock_store_health' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_health@@PENSTOCK_1.0'>
      <parameter type-id='type-id-68' name='store'/>
      <parameter type-id='type-id-65' name='error'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_open' mangled-name='penstock_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_open@@PENSTOCK_1.0'>
      <parameter type-id='type-id-61' name='limit'/>
      <parameter type-id='type-id-78' name='options'/>
      <parameter type-id='type-id-65' name='error'/>
      <return type-id='type-id-21'/>
    </function-decl>
    <function-decl name='penstock_close' mangled-name='penstock_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_close@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <return type-id='type-id-51'/>
    </function-decl>
    <function-decl name='penstock_stop' mangled-name='penstock_stop' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_stop@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <return type-id='type-id-51'/>
    </function-decl>
    <function-decl name='penstock_set_limit' mangled-name='penstock_set_limit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_set_limit@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-61' name='limit'/>
      <parameter type-id='type-id-65' name='error'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_get_limit' mangled-name='penstock_get_limit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_get_limit@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-66' name='limit'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_clear' mangled-name='penstock_clear' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_clear@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_get_store' mangled-name='penstock_get_store' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_get_store@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <return type-id='type-id-68'/>
    </function-decl>
    <function-decl name='penstock_now' mangled-name='penstock_now' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_now@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <return type-id='type-id-24'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-80'>
      <parameter type-id='type-id-22'/>
      <return type-id='type-id-24'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='status.c' language='LANG_C11'>
    <function-decl name='penstock_version' mangled-name='penstock_version' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_version@@PENSTOCK_1.0'>
      <return type-id='type-id-61'/>
    </function-decl>
    <function-decl name='penstock_status_text' mangled-name='penstock_status_text' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_status_text@@PENSTOCK_1.0'>
      <parameter type-id='type-id-27' name='status'/>
      <return type-id='type-id-61'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='wait.c' language='LANG_C11'>
    <typedef-decl name='penstock_cancel' type-id='type-id-81' id='type-id-82'/>
    <pointer-type-def type-id='type-id-82' size-in-bits='64' id='type-id-83'/>
    <class-decl name='penstock_limiter' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-84'/>
    <class-decl name='penstock_cancel' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-81'/>
    <function-decl name='penstock_wait_until' mangled-name='penstock_wait_until' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_wait_until@@PENSTOCK_1.0'>
      <parameter type-id='type-id-47' name='checks'/>
      <parameter type-id='type-id-8' name='count'/>
      <parameter type-id='type-id-24' name='deadline_ns'/>
      <parameter type-id='type-id-83' name='cancel'/>
      <parameter type-id='type-id-50' name='decision'/>
      <parameter type-id='type-id-50' name='each'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_wait' mangled-name='penstock_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_wait@@PENSTOCK_1.0'>
      <parameter type-id='type-id-21' name='limiter'/>
      <parameter type-id='type-id-22' name='key'/>
      <parameter type-id='type-id-8' name='key_size'/>
      <parameter type-id='type-id-23' name='cost'/>
      <parameter type-id='type-id-24' name='timeout_ns'/>
      <parameter type-id='type-id-83' name='cancel'/>
      <parameter type-id='type-id-50' name='decision'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_cancel_new' mangled-name='penstock_cancel_new' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_cancel_new@@PENSTOCK_1.0'>
      <return type-id='type-id-83'/>
    </function-decl>
    <function-decl name='penstock_cancel_trigger' mangled-name='penstock_cancel_trigger' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_cancel_trigger@@PENSTOCK_1.0'>
      <parameter type-id='type-id-83' name='cancel'/>
      <return type-id='type-id-51'/>
    </function-decl>
    <function-decl name='penstock_cancel_free' mangled-name='penstock_cancel_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_cancel_free@@PENSTOCK_1.0'>
      <parameter type-id='type-id-83' name='cancel'/>
      <return type-id='type-id-51'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='waiter.c' language='LANG_C11'>
    <type-decl name='int' size-in-bits='32' id='type-id-85'/>
    <typedef-decl name='penstock_waiter' type-id='type-id-86' id='type-id-87'/>
    <typedef-decl name='penstock_wake' type-id='type-id-88' id='type-id-89'/>
    <qualified-type-def type-id='type-id-87' const='yes' id='type-id-90'/>
    <pointer-type-def type-id='type-id-90' size-in-bits='64' id='type-id-91'/>
    <pointer-type-def type-id='type-id-87' size-in-bits='64' id='type-id-92'/>
    <pointer-type-def type-id='type-id-92' size-in-bits='64' id='type-id-93'/>
    <pointer-type-def type-id='type-id-89' size-in-bits='64' id='type-id-94'/>
    <class-decl name='penstock_waiter' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-86'/>
    <function-decl name='penstock_waiter_start' mangled-name='penstock_waiter_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_start@@PENSTOCK_1.0'>
      <parameter type-id='type-id-47' name='checks'/>
      <parameter type-id='type-id-8' name='count'/>
      <parameter type-id='type-id-24' name='deadline_ns'/>
      <parameter type-id='type-id-94' name='wake'/>
      <parameter type-id='type-id-22' name='context'/>
      <parameter type-id='type-id-93' name='waiter'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_submit' mangled-name='penstock_submit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_submit@@PENSTOCK_1.0'>
      <parameter type-id='type-id-40' name='operation'/>
      <parameter type-id='type-id-47' name='checks'/>
      <parameter type-id='type-id-8' name='count'/>
      <parameter type-id='type-id-24' name='time_ns'/>
      <parameter type-id='type-id-94' name='wake'/>
      <parameter type-id='type-id-22' name='context'/>
      <parameter type-id='type-id-93' name='waiter'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_waiter_step' mangled-name='penstock_waiter_step' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_step@@PENSTOCK_1.0'>
      <parameter type-id='type-id-92' name='waiter'/>
      <parameter type-id='type-id-50' name='decision'/>
      <parameter type-id='type-id-50' name='each'/>
      <return type-id='type-id-27'/>
    </function-decl>
    <function-decl name='penstock_waiter_due' mangled-name='penstock_waiter_due' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_due@@PENSTOCK_1.0'>
      <parameter type-id='type-id-91' name='waiter'/>
      <return type-id='type-id-24'/>
    </function-decl>
    <function-decl name='penstock_waiter_timeout_ms' mangled-name='penstock_waiter_timeout_ms' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_timeout_ms@@PENSTOCK_1.0'>
      <parameter type-id='type-id-91' name='waiter'/>
      <return type-id='type-id-85'/>
    </function-decl>
    <function-decl name='penstock_waiter_free' mangled-name='penstock_waiter_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_waiter_free@@PENSTOCK_1.0'>
      <parameter type-id='type-id-92' name='waiter'/>
      <return type-id='type-id-51'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-88'>
      <parameter type-id='type-id-22'/>
      <return type-id='type-id-51'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='open.c' language='LANG_C11'>
    <function-decl name='penstock_store_open' mangled-name='penstock_store_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_open@@PENSTOCK_1.0'>
      <parameter type-id='type-id-61' name='url'/>
      <parameter type-id='type-id-65' name='error'/>
      <return type-id='type-id-68'/>
    </function-decl>
  </abi-instr>
</abi-corpus>
