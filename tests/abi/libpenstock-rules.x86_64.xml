<abi-corpus version='2.1' architecture='elf-amd-x86_64' soname='libpenstock-rules.so.1'>
  <elf-needed>
    <dependency name='libpenstock-redis.so.1'/>
    <dependency name='libyaml-0.so.2'/>
    <dependency name='libcrypto.so.3'/>
    <dependency name='libcsv.so.3'/>
    <dependency name='libpenstock.so.1'/>
    <dependency name='libc.so.6'/>
  </elf-needed>
  <elf-function-symbols>
    <elf-symbol name='penstock_rules_check_conflicts' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_close' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_decide' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_from_limits' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_load' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_metrics' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_open' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_open_same_store' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_reload' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_reload_if_changed' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_start' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_store' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_store_url' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_tick' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_answer' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_end_hold' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_finish' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_is_held' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_settle' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_step' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_timeout_ms' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='clock.c' language='LANG_C11'>
    <class-decl name='clock_anchor' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-1'/>
    <var-decl name='pk_clock_anchor' type-id='type-id-1' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='answer.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='type-id-2'/>
    <class-decl name='penstock_answer' size-in-bits='576' is-struct='yes' visibility='default' id='type-id-3'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='headers' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='header_count' type-id='type-id-6' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='content_type' type-id='type-id-7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='body' type-id='type-id-7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='rule' type-id='type-id-8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='retry_after_s' type-id='type-id-9' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_header' size-in-bits='256' is-struct='yes' visibility='default' id='type-id-10'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='type-id-7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='value' type-id='type-id-7' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_text' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-11'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='bytes' type-id='type-id-8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='size' type-id='type-id-6' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__uint64_t' type-id='type-id-12' id='type-id-13'/>
    <typedef-decl name='penstock_answer' type-id='type-id-3' id='type-id-14'/>
    <typedef-decl name='penstock_header' type-id='type-id-10' id='type-id-15'/>
    <typedef-decl name='penstock_text' type-id='type-id-11' id='type-id-7'/>
    <typedef-decl name='size_t' type-id='type-id-12' id='type-id-6'/>
    <typedef-decl name='uint64_t' type-id='type-id-13' id='type-id-9'/>
    <type-decl name='unsigned int' size-in-bits='32' id='type-id-4'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='type-id-12'/>
    <qualified-type-def type-id='type-id-2' const='yes' id='type-id-16'/>
    <pointer-type-def type-id='type-id-16' size-in-bits='64' id='type-id-8'/>
    <qualified-type-def type-id='type-id-14' const='yes' id='type-id-17'/>
    <qualified-type-def type-id='type-id-15' const='yes' id='type-id-18'/>
    <pointer-type-def type-id='type-id-18' size-in-bits='64' id='type-id-5'/>
    <var-decl name='answer_without_memory' type-id='type-id-17' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='engine.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='type-id-19'/>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='4064' id='type-id-20'>
      <subrange length='508' type-id='type-id-12' id='type-id-21'/>
    </array-type-def>
    <enum-decl name='penstock_log_level' id='type-id-22'>
      <underlying-type type-id='type-id-23'/>
      <enumerator name='PENSTOCK_LOG_NOTICE' value='0'/>
      <enumerator name='PENSTOCK_LOG_REFUSAL' value='1'/>
      <enumerator name='PENSTOCK_LOG_WARNING' value='2'/>
      <enumerator name='PENSTOCK_LOG_ERROR' value='3'/>
    </enum-decl>
    <enum-decl name='penstock_status' id='type-id-24'>
      <underlying-type type-id='type-id-23'/>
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
    <type-decl name='int' size-in-bits='32' id='type-id-25'/>
    <type-decl name='long int' size-in-bits='64' id='type-id-26'/>
    <class-decl name='penstock_error' size-in-bits='4096' is-struct='yes' visibility='default' id='type-id-27'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-28' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='message' type-id='type-id-20' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_rules_options' size-in-bits='1088' is-struct='yes' visibility='default' id='type-id-29'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='store' type-id='type-id-8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name_prefix' type-id='type-id-8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='name_by_limit_text' type-id='type-id-19' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='log' type-id='type-id-30' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='log_context' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='declare_variable' type-id='type-id-32' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='variable_context' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='clock' type-id='type-id-33' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='clock_context' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='reserved' type-id='type-id-34' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int64_t' type-id='type-id-26' id='type-id-35'/>
    <typedef-decl name='int64_t' type-id='type-id-35' id='type-id-36'/>
    <typedef-decl name='penstock_error' type-id='type-id-27' id='type-id-37'/>
    <typedef-decl name='penstock_log' type-id='type-id-38' id='type-id-39'/>
    <typedef-decl name='penstock_log_level' type-id='type-id-22' id='type-id-40'/>
    <typedef-decl name='penstock_rules' type-id='type-id-41' id='type-id-42'/>
    <typedef-decl name='penstock_rules_options' type-id='type-id-29' id='type-id-43'/>
    <typedef-decl name='penstock_status' type-id='type-id-24' id='type-id-28'/>
    <typedef-decl name='penstock_store' type-id='type-id-44' id='type-id-45'/>
    <array-type-def dimensions='1' type-id='type-id-9' size-in-bits='512' id='type-id-34'>
      <subrange length='8' type-id='type-id-12' id='type-id-46'/>
    </array-type-def>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='type-id-23'/>
    <pointer-type-def type-id='type-id-47' size-in-bits='64' id='type-id-32'/>
    <qualified-type-def type-id='type-id-8' const='yes' id='type-id-48'/>
    <pointer-type-def type-id='type-id-48' size-in-bits='64' id='type-id-49'/>
    <qualified-type-def type-id='type-id-42' const='yes' id='type-id-50'/>
    <pointer-type-def type-id='type-id-50' size-in-bits='64' id='type-id-51'/>
    <qualified-type-def type-id='type-id-43' const='yes' id='type-id-52'/>
    <pointer-type-def type-id='type-id-52' size-in-bits='64' id='type-id-53'/>
    <pointer-type-def type-id='type-id-37' size-in-bits='64' id='type-id-54'/>
    <pointer-type-def type-id='type-id-39' size-in-bits='64' id='type-id-30'/>
    <pointer-type-def type-id='type-id-42' size-in-bits='64' id='type-id-55'/>
    <pointer-type-def type-id='type-id-45' size-in-bits='64' id='type-id-56'/>
    <pointer-type-def type-id='type-id-57' size-in-bits='64' id='type-id-33'/>
    <pointer-type-def type-id='type-id-58' size-in-bits='64' id='type-id-31'/>
    <class-decl name='penstock_store' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-44'/>
    <type-decl name='void' id='type-id-58'/>
    <class-decl name='penstock_rules' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-41'/>
    <function-decl name='penstock_rules_load' mangled-name='penstock_rules_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_load@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-8' name='path'/>
      <parameter type-id='type-id-53' name='options'/>
      <parameter type-id='type-id-54' name='error'/>
      <return type-id='type-id-55'/>
    </function-decl>
    <function-decl name='penstock_rules_from_limits' mangled-name='penstock_rules_from_limits' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_from_limits@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-49' name='limits'/>
      <parameter type-id='type-id-6' name='count'/>
      <parameter type-id='type-id-53' name='options'/>
      <parameter type-id='type-id-54' name='error'/>
      <return type-id='type-id-55'/>
    </function-decl>
    <function-decl name='penstock_rules_open' mangled-name='penstock_rules_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_open@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <parameter type-id='type-id-56' name='store'/>
      <parameter type-id='type-id-54' name='error'/>
      <return type-id='type-id-28'/>
    </function-decl>
    <function-decl name='penstock_rules_open_same_store' mangled-name='penstock_rules_open_same_store' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_open_same_store@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <parameter type-id='type-id-55' name='other'/>
      <parameter type-id='type-id-54' name='error'/>
      <return type-id='type-id-28'/>
    </function-decl>
    <function-decl name='penstock_rules_reload' mangled-name='penstock_rules_reload' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_reload@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <parameter type-id='type-id-54' name='error'/>
      <return type-id='type-id-28'/>
    </function-decl>
    <function-decl name='penstock_rules_reload_if_changed' mangled-name='penstock_rules_reload_if_changed' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_reload_if_changed@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <parameter type-id='type-id-54' name='error'/>
      <return type-id='type-id-28'/>
    </function-decl>
    <function-decl name='penstock_rules_tick' mangled-name='penstock_rules_tick' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_tick@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <return type-id='type-id-25'/>
    </function-decl>
    <function-decl name='penstock_rules_store_url' mangled-name='penstock_rules_store_url' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_store_url@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-51' name='rules'/>
      <return type-id='type-id-8'/>
    </function-decl>
    <function-decl name='penstock_rules_store' mangled-name='penstock_rules_store' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_store@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-51' name='rules'/>
      <return type-id='type-id-56'/>
    </function-decl>
    <function-decl name='penstock_rules_check_conflicts' mangled-name='penstock_rules_check_conflicts' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_check_conflicts@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <parameter type-id='type-id-55' name='other'/>
      <parameter type-id='type-id-54' name='error'/>
      <return type-id='type-id-28'/>
    </function-decl>
    <function-decl name='penstock_rules_close' mangled-name='penstock_rules_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_close@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <return type-id='type-id-58'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-47'>
      <parameter type-id='type-id-31'/>
      <parameter type-id='type-id-7'/>
      <return type-id='type-id-19'/>
    </function-type>
    <function-type size-in-bits='64' id='type-id-57'>
      <parameter type-id='type-id-31'/>
      <return type-id='type-id-36'/>
    </function-type>
    <function-type size-in-bits='64' id='type-id-38'>
      <parameter type-id='type-id-31'/>
      <parameter type-id='type-id-40'/>
      <parameter type-id='type-id-8'/>
      <return type-id='type-id-58'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='health.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-59' id='type-id-60'>
      <subrange length='5' type-id='type-id-12' id='type-id-61'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-62' const='yes' id='type-id-59'/>
    <class-decl name='health_cause' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-62'/>
    <var-decl name='health_causes' type-id='type-id-60' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='metrics.c' language='LANG_C11'>
    <typedef-decl name='penstock_text_sink' type-id='type-id-63' id='type-id-64'/>
    <pointer-type-def type-id='type-id-64' size-in-bits='64' id='type-id-65'/>
    <function-decl name='penstock_rules_metrics' mangled-name='penstock_rules_metrics' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_metrics@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <parameter type-id='type-id-65' name='sink'/>
      <parameter type-id='type-id-31' name='context'/>
      <return type-id='type-id-28'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-63'>
      <parameter type-id='type-id-31'/>
      <parameter type-id='type-id-7'/>
      <return type-id='type-id-58'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='transaction.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='112' id='type-id-66'>
      <subrange length='14' type-id='type-id-12' id='type-id-67'/>
    </array-type-def>
    <enum-decl name='penstock_forwarding' id='type-id-68'>
      <underlying-type type-id='type-id-23'/>
      <enumerator name='PENSTOCK_FORWARDING_CLIENT' value='0'/>
      <enumerator name='PENSTOCK_FORWARDING_NONE' value='1'/>
      <enumerator name='PENSTOCK_FORWARDING_REQUEST' value='2'/>
    </enum-decl>
    <enum-decl name='penstock_reporting' id='type-id-69'>
      <underlying-type type-id='type-id-23'/>
      <enumerator name='PENSTOCK_REPORTS_END' value='0'/>
      <enumerator name='PENSTOCK_REPORTS_NOTHING' value='1'/>
    </enum-decl>
    <class-decl name='penstock_request' size-in-bits='1344' is-struct='yes' visibility='default' id='type-id-70'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='method' type-id='type-id-7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='host' type-id='type-id-7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='target' type-id='type-id-7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='peer' type-id='type-id-71' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='peer_text' type-id='type-id-7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='forwarding' type-id='type-id-72' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='reporting' type-id='type-id-73' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='headers' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='header_count' type-id='type-id-6' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='find_header' type-id='type-id-74' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='find_variable' type-id='type-id-74' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='context' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='reserved' type-id='type-id-75' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_response' size-in-bits='768' is-struct='yes' visibility='default' id='type-id-76'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='headers' type-id='type-id-5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='header_count' type-id='type-id-6' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='find_header' type-id='type-id-74' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='find_variable' type-id='type-id-74' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='context' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='reserved' type-id='type-id-75' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='sockaddr' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-77'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='sa_family' type-id='type-id-78' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='16'>
        <var-decl name='sa_data' type-id='type-id-66' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_forwarding' type-id='type-id-68' id='type-id-72'/>
    <typedef-decl name='penstock_lookup' type-id='type-id-79' id='type-id-80'/>
    <typedef-decl name='penstock_reporting' type-id='type-id-69' id='type-id-73'/>
    <typedef-decl name='penstock_request' type-id='type-id-70' id='type-id-81'/>
    <typedef-decl name='penstock_response' type-id='type-id-76' id='type-id-82'/>
    <typedef-decl name='penstock_transaction' type-id='type-id-83' id='type-id-84'/>
    <typedef-decl name='penstock_wake' type-id='type-id-85' id='type-id-86'/>
    <typedef-decl name='sa_family_t' type-id='type-id-87' id='type-id-78'/>
    <array-type-def dimensions='1' type-id='type-id-9' size-in-bits='384' id='type-id-75'>
      <subrange length='6' type-id='type-id-12' id='type-id-88'/>
    </array-type-def>
    <type-decl name='unsigned short int' size-in-bits='16' id='type-id-87'/>
    <pointer-type-def type-id='type-id-17' size-in-bits='64' id='type-id-89'/>
    <qualified-type-def type-id='type-id-81' const='yes' id='type-id-90'/>
    <pointer-type-def type-id='type-id-90' size-in-bits='64' id='type-id-91'/>
    <qualified-type-def type-id='type-id-82' const='yes' id='type-id-92'/>
    <pointer-type-def type-id='type-id-92' size-in-bits='64' id='type-id-93'/>
    <qualified-type-def type-id='type-id-84' const='yes' id='type-id-94'/>
    <pointer-type-def type-id='type-id-94' size-in-bits='64' id='type-id-95'/>
    <qualified-type-def type-id='type-id-77' const='yes' id='type-id-96'/>
    <pointer-type-def type-id='type-id-96' size-in-bits='64' id='type-id-71'/>
    <pointer-type-def type-id='type-id-80' size-in-bits='64' id='type-id-74'/>
    <pointer-type-def type-id='type-id-7' size-in-bits='64' id='type-id-97'/>
    <pointer-type-def type-id='type-id-84' size-in-bits='64' id='type-id-98'/>
    <pointer-type-def type-id='type-id-86' size-in-bits='64' id='type-id-99'/>
    <pointer-type-def type-id='type-id-6' size-in-bits='64' id='type-id-100'/>
    <class-decl name='penstock_transaction' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-83'/>
    <function-decl name='penstock_rules_start' mangled-name='penstock_rules_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_start@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <parameter type-id='type-id-91' name='request'/>
      <parameter type-id='type-id-99' name='wake'/>
      <parameter type-id='type-id-31' name='context'/>
      <return type-id='type-id-98'/>
    </function-decl>
    <function-decl name='penstock_rules_decide' mangled-name='penstock_rules_decide' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_decide@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-55' name='rules'/>
      <parameter type-id='type-id-91' name='request'/>
      <return type-id='type-id-98'/>
    </function-decl>
    <function-decl name='penstock_transaction_step' mangled-name='penstock_transaction_step' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_step@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-98' name='transaction'/>
      <return type-id='type-id-28'/>
    </function-decl>
    <function-decl name='penstock_transaction_timeout_ms' mangled-name='penstock_transaction_timeout_ms' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_timeout_ms@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-95' name='transaction'/>
      <return type-id='type-id-25'/>
    </function-decl>
    <function-decl name='penstock_transaction_is_held' mangled-name='penstock_transaction_is_held' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_is_held@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-95' name='transaction'/>
      <return type-id='type-id-19'/>
    </function-decl>
    <function-decl name='penstock_transaction_end_hold' mangled-name='penstock_transaction_end_hold' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_end_hold@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-98' name='transaction'/>
      <return type-id='type-id-58'/>
    </function-decl>
    <function-decl name='penstock_transaction_answer' mangled-name='penstock_transaction_answer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_answer@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-98' name='transaction'/>
      <return type-id='type-id-89'/>
    </function-decl>
    <function-decl name='penstock_transaction_settle' mangled-name='penstock_transaction_settle' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_settle@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-98' name='transaction'/>
      <parameter type-id='type-id-93' name='response'/>
      <return type-id='type-id-58'/>
    </function-decl>
    <function-decl name='penstock_transaction_finish' mangled-name='penstock_transaction_finish' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_finish@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-98' name='transaction'/>
      <parameter type-id='type-id-93' name='response'/>
      <return type-id='type-id-58'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-79'>
      <parameter type-id='type-id-31'/>
      <parameter type-id='type-id-7'/>
      <parameter type-id='type-id-100'/>
      <parameter type-id='type-id-97'/>
      <return type-id='type-id-19'/>
    </function-type>
    <function-type size-in-bits='64' id='type-id-85'>
      <parameter type-id='type-id-31'/>
      <return type-id='type-id-58'/>
    </function-type>
  </abi-instr>
</abi-corpus>
