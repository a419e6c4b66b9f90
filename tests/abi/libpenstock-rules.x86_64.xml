<abi-corpus version='2.1' architecture='elf-amd-x86_64' soname='libpenstock-rules.so.1'>
  <elf-needed>
    <dependency name='libpenstock-redis.so.1'/>
    <dependency name='libyaml-0.so.2'/>
    <dependency name='libcrypto.so.3'/>
    <dependency name='libcsv.so.3'/>
    <dependency name='libm.so.6'/>
    <dependency name='libpenstock.so.1'/>
    <dependency name='libc.so.6'/>
  </elf-needed>
  <elf-function-symbols>
    <elf-symbol name='penstock_request_decision_free' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_add_route' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_check_conflicts' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_clear' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_close' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_decide' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_decide_checks' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_flags' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_for_app' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_from_limits' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_load' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_metrics' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_open' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_open_same_store' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_reload' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_reload_if_changed' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_share_reloads' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_start' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_start_checks' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_store' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_store_url' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_rules_tick' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_shared_metrics_free' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_shared_metrics_new' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_shared_metrics_write' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_add_body' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_answer' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_ask_for_slot' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_copy_decision' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_decide_body' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_decision' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_end_body' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_end_hold' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_finish' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_is_held' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_pass_response' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_report_status' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_report_upload' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_settle' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_step' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_timeout_ms' version='PENSTOCK_RULES_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_transaction_undo' version='PENSTOCK_RULES_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='clock.c' language='LANG_C11'>
    <class-decl name='clock_anchor' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-1'/>
    <var-decl name='pk_clock_anchor' type-id='type-id-1' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='apis.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-2' id='type-id-3'>
      <subrange length='48' type-id='type-id-4' id='type-id-5'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='infinite' id='type-id-6'>
      <subrange length='infinite' id='type-id-7'/>
    </array-type-def>
    <typedef-decl name='__uint64_t' type-id='type-id-4' id='type-id-8'/>
    <typedef-decl name='uint64_t' type-id='type-id-8' id='type-id-9'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='type-id-4'/>
    <qualified-type-def type-id='type-id-9' const='yes' id='type-id-10'/>
    <qualified-type-def type-id='type-id-11' const='yes' id='type-id-2'/>
    <class-decl name='usage_row' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-11'/>
    <var-decl name='usage_rows' type-id='type-id-6' visibility='default'/>
    <var-decl name='all_usage_rows' type-id='type-id-10' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='call.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='type-id-12'/>
    <array-type-def dimensions='1' type-id='type-id-13' size-in-bits='1152' id='type-id-14'>
      <subrange length='18' type-id='type-id-4' id='type-id-15'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-12' const='yes' id='type-id-16'/>
    <pointer-type-def type-id='type-id-16' size-in-bits='64' id='type-id-17'/>
    <qualified-type-def type-id='type-id-17' const='yes' id='type-id-13'/>
    <var-decl name='call_paths' type-id='type-id-14' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='price.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-13' size-in-bits='320' id='type-id-18'>
      <subrange length='5' type-id='type-id-4' id='type-id-19'/>
    </array-type-def>
    <var-decl name='measure_names' type-id='type-id-18' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='answer.c' language='LANG_C11'>
    <class-decl name='penstock_answer' size-in-bits='832' is-struct='yes' visibility='default' id='type-id-20'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-21' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-21' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='headers' type-id='type-id-22' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='header_count' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='content_type' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='body' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='rule' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='retry_after_s' type-id='type-id-9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='edit_offset' type-id='type-id-9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='edit_size' type-id='type-id-9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='edit_text' type-id='type-id-24' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_header' size-in-bits='256' is-struct='yes' visibility='default' id='type-id-25'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='value' type-id='type-id-24' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_text' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-26'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='bytes' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='size' type-id='type-id-23' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_answer' type-id='type-id-20' id='type-id-27'/>
    <typedef-decl name='penstock_header' type-id='type-id-25' id='type-id-28'/>
    <typedef-decl name='penstock_text' type-id='type-id-26' id='type-id-24'/>
    <typedef-decl name='size_t' type-id='type-id-4' id='type-id-23'/>
    <type-decl name='unsigned int' size-in-bits='32' id='type-id-21'/>
    <qualified-type-def type-id='type-id-27' const='yes' id='type-id-29'/>
    <qualified-type-def type-id='type-id-28' const='yes' id='type-id-30'/>
    <pointer-type-def type-id='type-id-30' size-in-bits='64' id='type-id-22'/>
    <var-decl name='answer_without_memory' type-id='type-id-29' visibility='default'/>
    <var-decl name='answer_for_body' type-id='type-id-29' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='bodies.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='type-id-31'/>
    <array-type-def dimensions='1' type-id='type-id-12' size-in-bits='112' id='type-id-32'>
      <subrange length='14' type-id='type-id-4' id='type-id-33'/>
    </array-type-def>
    <enum-decl name='penstock_forwarding' id='type-id-34'>
      <underlying-type type-id='type-id-35'/>
      <enumerator name='PENSTOCK_FORWARDING_CLIENT' value='0'/>
      <enumerator name='PENSTOCK_FORWARDING_NONE' value='1'/>
      <enumerator name='PENSTOCK_FORWARDING_REQUEST' value='2'/>
    </enum-decl>
    <enum-decl name='penstock_reporting' id='type-id-36'>
      <underlying-type type-id='type-id-35'/>
      <enumerator name='PENSTOCK_REPORTS_END' value='0'/>
      <enumerator name='PENSTOCK_REPORTS_NOTHING' value='1'/>
    </enum-decl>
    <class-decl name='penstock_request' size-in-bits='1344' is-struct='yes' visibility='default' id='type-id-37'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='method' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='host' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='target' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='peer' type-id='type-id-38' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='peer_text' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='forwarding' type-id='type-id-39' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='reporting' type-id='type-id-40' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='headers' type-id='type-id-22' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='header_count' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='find_header' type-id='type-id-41' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='find_variable' type-id='type-id-41' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='context' type-id='type-id-42' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='earlier' type-id='type-id-43' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='earlier_count' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1088'>
        <var-decl name='flags' type-id='type-id-9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1152'>
        <var-decl name='route' type-id='type-id-44' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1216'>
        <var-decl name='reserved' type-id='type-id-45' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_route_call' size-in-bits='448' is-struct='yes' visibility='default' id='type-id-46'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='number' type-id='type-id-9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='key' type-id='type-id-47' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key_parts' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='reserved' type-id='type-id-48' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='sockaddr' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-49'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='sa_family' type-id='type-id-50' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='16'>
        <var-decl name='sa_data' type-id='type-id-32' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_forwarding' type-id='type-id-34' id='type-id-39'/>
    <typedef-decl name='penstock_lookup' type-id='type-id-51' id='type-id-52'/>
    <typedef-decl name='penstock_reporting' type-id='type-id-36' id='type-id-40'/>
    <typedef-decl name='penstock_request' type-id='type-id-37' id='type-id-53'/>
    <typedef-decl name='penstock_route_call' type-id='type-id-46' id='type-id-54'/>
    <typedef-decl name='penstock_transaction' type-id='type-id-55' id='type-id-56'/>
    <typedef-decl name='sa_family_t' type-id='type-id-57' id='type-id-50'/>
    <array-type-def dimensions='1' type-id='type-id-9' size-in-bits='128' id='type-id-45'>
      <subrange length='2' type-id='type-id-4' id='type-id-58'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-9' size-in-bits='256' id='type-id-48'>
      <subrange length='4' type-id='type-id-4' id='type-id-59'/>
    </array-type-def>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='type-id-35'/>
    <type-decl name='unsigned short int' size-in-bits='16' id='type-id-57'/>
    <qualified-type-def type-id='type-id-53' const='yes' id='type-id-60'/>
    <pointer-type-def type-id='type-id-60' size-in-bits='64' id='type-id-61'/>
    <qualified-type-def type-id='type-id-54' const='yes' id='type-id-62'/>
    <pointer-type-def type-id='type-id-62' size-in-bits='64' id='type-id-44'/>
    <qualified-type-def type-id='type-id-24' const='yes' id='type-id-63'/>
    <pointer-type-def type-id='type-id-63' size-in-bits='64' id='type-id-47'/>
    <qualified-type-def type-id='type-id-55' const='yes' id='type-id-64'/>
    <pointer-type-def type-id='type-id-64' size-in-bits='64' id='type-id-65'/>
    <qualified-type-def type-id='type-id-65' const='yes' id='type-id-66'/>
    <pointer-type-def type-id='type-id-66' size-in-bits='64' id='type-id-43'/>
    <qualified-type-def type-id='type-id-49' const='yes' id='type-id-67'/>
    <pointer-type-def type-id='type-id-67' size-in-bits='64' id='type-id-38'/>
    <pointer-type-def type-id='type-id-52' size-in-bits='64' id='type-id-41'/>
    <pointer-type-def type-id='type-id-24' size-in-bits='64' id='type-id-68'/>
    <pointer-type-def type-id='type-id-56' size-in-bits='64' id='type-id-69'/>
    <pointer-type-def type-id='type-id-23' size-in-bits='64' id='type-id-70'/>
    <pointer-type-def type-id='type-id-71' size-in-bits='64' id='type-id-42'/>
    <type-decl name='void' id='type-id-71'/>
    <function-decl name='penstock_transaction_add_body' mangled-name='penstock_transaction_add_body' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_add_body@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-69' name='transaction'/>
      <parameter type-id='type-id-24' name='bytes'/>
      <return type-id='type-id-31'/>
    </function-decl>
    <function-decl name='penstock_transaction_end_body' mangled-name='penstock_transaction_end_body' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_end_body@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-69' name='transaction'/>
      <parameter type-id='type-id-61' name='request'/>
      <return type-id='type-id-71'/>
    </function-decl>
    <function-decl name='penstock_transaction_decide_body' mangled-name='penstock_transaction_decide_body' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_decide_body@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-69' name='transaction'/>
      <parameter type-id='type-id-61' name='request'/>
      <return type-id='type-id-71'/>
    </function-decl>
    <function-decl name='penstock_transaction_pass_response' mangled-name='penstock_transaction_pass_response' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_pass_response@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-69' name='transaction'/>
      <parameter type-id='type-id-24' name='bytes'/>
      <parameter type-id='type-id-31' name='is_last'/>
      <return type-id='type-id-24'/>
    </function-decl>
    <class-decl name='penstock_transaction' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-55'/>
    <function-type size-in-bits='64' id='type-id-51'>
      <parameter type-id='type-id-42'/>
      <parameter type-id='type-id-24'/>
      <parameter type-id='type-id-70'/>
      <parameter type-id='type-id-68'/>
      <return type-id='type-id-31'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='checks.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-12' size-in-bits='4064' id='type-id-72'>
      <subrange length='508' type-id='type-id-4' id='type-id-73'/>
    </array-type-def>
    <enum-decl name='penstock_operation' id='type-id-74'>
      <underlying-type type-id='type-id-35'/>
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
    <enum-decl name='penstock_status' id='type-id-75'>
      <underlying-type type-id='type-id-35'/>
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
    <enum-decl name='penstock_verdict' id='type-id-76'>
      <underlying-type type-id='type-id-35'/>
      <enumerator name='PENSTOCK_DENY' value='0'/>
      <enumerator name='PENSTOCK_ALLOW' value='1'/>
      <enumerator name='PENSTOCK_NEVER' value='2'/>
    </enum-decl>
    <type-decl name='long int' size-in-bits='64' id='type-id-77'/>
    <class-decl name='penstock_decision' size-in-bits='640' is-struct='yes' visibility='default' id='type-id-78'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-79' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='verdict' type-id='type-id-80' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='type-id-81' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='remaining' type-id='type-id-9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='retry_after_ns' type-id='type-id-82' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='next_ns' type-id='type-id-82' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='reset_ns' type-id='type-id-82' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='time_ns' type-id='type-id-82' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='lease' type-id='type-id-9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='banned_ns' type-id='type-id-82' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='reserved' type-id='type-id-83' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_error' size-in-bits='4096' is-struct='yes' visibility='default' id='type-id-84'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-79' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='message' type-id='type-id-72' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_rule_check' size-in-bits='1216' is-struct='yes' visibility='default' id='type-id-85'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='rule' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key' type-id='type-id-47' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='key_parts' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='address' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='plan' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='variables' type-id='type-id-22' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='variable_count' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='cost' type-id='type-id-9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='has_cost' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='712'>
        <var-decl name='adds_to_take' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='wait_ns' type-id='type-id-82' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='taken_ns' type-id='type-id-82' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='ban_ns' type-id='type-id-82' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='reserved' type-id='type-id-48' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int64_t' type-id='type-id-77' id='type-id-86'/>
    <typedef-decl name='__uint32_t' type-id='type-id-21' id='type-id-87'/>
    <typedef-decl name='int64_t' type-id='type-id-86' id='type-id-82'/>
    <typedef-decl name='penstock_decision' type-id='type-id-78' id='type-id-88'/>
    <typedef-decl name='penstock_error' type-id='type-id-84' id='type-id-89'/>
    <typedef-decl name='penstock_operation' type-id='type-id-74' id='type-id-90'/>
    <typedef-decl name='penstock_rule_check' type-id='type-id-85' id='type-id-91'/>
    <typedef-decl name='penstock_rules' type-id='type-id-92' id='type-id-93'/>
    <typedef-decl name='penstock_status' type-id='type-id-75' id='type-id-79'/>
    <typedef-decl name='penstock_verdict' type-id='type-id-76' id='type-id-80'/>
    <typedef-decl name='penstock_wake' type-id='type-id-94' id='type-id-95'/>
    <typedef-decl name='uint32_t' type-id='type-id-87' id='type-id-81'/>
    <array-type-def dimensions='1' type-id='type-id-9' size-in-bits='64' id='type-id-83'>
      <subrange length='1' type-id='type-id-4' id='type-id-96'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-91' const='yes' id='type-id-97'/>
    <pointer-type-def type-id='type-id-97' size-in-bits='64' id='type-id-98'/>
    <qualified-type-def type-id='type-id-56' const='yes' id='type-id-99'/>
    <pointer-type-def type-id='type-id-99' size-in-bits='64' id='type-id-100'/>
    <pointer-type-def type-id='type-id-88' size-in-bits='64' id='type-id-101'/>
    <pointer-type-def type-id='type-id-89' size-in-bits='64' id='type-id-102'/>
    <pointer-type-def type-id='type-id-93' size-in-bits='64' id='type-id-103'/>
    <pointer-type-def type-id='type-id-95' size-in-bits='64' id='type-id-104'/>
    <function-decl name='penstock_rules_start_checks' mangled-name='penstock_rules_start_checks' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_start_checks@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-90' name='operation'/>
      <parameter type-id='type-id-98' name='checks'/>
      <parameter type-id='type-id-23' name='count'/>
      <parameter type-id='type-id-104' name='wake'/>
      <parameter type-id='type-id-42' name='context'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-69'/>
    </function-decl>
    <function-decl name='penstock_rules_decide_checks' mangled-name='penstock_rules_decide_checks' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_decide_checks@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-90' name='operation'/>
      <parameter type-id='type-id-98' name='checks'/>
      <parameter type-id='type-id-23' name='count'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-69'/>
    </function-decl>
    <function-decl name='penstock_transaction_decision' mangled-name='penstock_transaction_decision' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_decision@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-100' name='transaction'/>
      <parameter type-id='type-id-101' name='decision'/>
      <parameter type-id='type-id-101' name='each'/>
      <parameter type-id='type-id-23' name='count'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <class-decl name='penstock_rules' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-92'/>
    <function-type size-in-bits='64' id='type-id-94'>
      <parameter type-id='type-id-42'/>
      <return type-id='type-id-71'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='engine.c' language='LANG_C11'>
    <enum-decl name='penstock_log_level' id='type-id-105'>
      <underlying-type type-id='type-id-35'/>
      <enumerator name='PENSTOCK_LOG_NOTICE' value='0'/>
      <enumerator name='PENSTOCK_LOG_REFUSAL' value='1'/>
      <enumerator name='PENSTOCK_LOG_WARNING' value='2'/>
      <enumerator name='PENSTOCK_LOG_ERROR' value='3'/>
    </enum-decl>
    <type-decl name='int' size-in-bits='32' id='type-id-106'/>
    <class-decl name='penstock_rules_options' size-in-bits='1088' is-struct='yes' visibility='default' id='type-id-107'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='store' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name_prefix' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='name_by_limit_text' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='log' type-id='type-id-108' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='log_context' type-id='type-id-42' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='declare_variable' type-id='type-id-109' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='variable_context' type-id='type-id-42' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='clock' type-id='type-id-110' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='clock_context' type-id='type-id-42' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='previous' type-id='type-id-103' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='shared_metrics' type-id='type-id-111' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='is_prefork' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='system_prefix' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='rule_name' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='reserved' type-id='type-id-112' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_log' type-id='type-id-113' id='type-id-114'/>
    <typedef-decl name='penstock_log_level' type-id='type-id-105' id='type-id-115'/>
    <typedef-decl name='penstock_rules_options' type-id='type-id-107' id='type-id-116'/>
    <typedef-decl name='penstock_shared_metrics' type-id='type-id-117' id='type-id-118'/>
    <typedef-decl name='penstock_store' type-id='type-id-119' id='type-id-120'/>
    <array-type-def dimensions='1' type-id='type-id-9' size-in-bits='192' id='type-id-112'>
      <subrange length='3' type-id='type-id-4' id='type-id-121'/>
    </array-type-def>
    <pointer-type-def type-id='type-id-122' size-in-bits='64' id='type-id-109'/>
    <pointer-type-def type-id='type-id-13' size-in-bits='64' id='type-id-123'/>
    <qualified-type-def type-id='type-id-93' const='yes' id='type-id-124'/>
    <pointer-type-def type-id='type-id-124' size-in-bits='64' id='type-id-125'/>
    <qualified-type-def type-id='type-id-116' const='yes' id='type-id-126'/>
    <pointer-type-def type-id='type-id-126' size-in-bits='64' id='type-id-127'/>
    <pointer-type-def type-id='type-id-114' size-in-bits='64' id='type-id-108'/>
    <pointer-type-def type-id='type-id-118' size-in-bits='64' id='type-id-111'/>
    <pointer-type-def type-id='type-id-120' size-in-bits='64' id='type-id-128'/>
    <pointer-type-def type-id='type-id-129' size-in-bits='64' id='type-id-110'/>
    <class-decl name='penstock_shared_metrics' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-117'/>
    <class-decl name='penstock_store' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-119'/>
    <function-decl name='penstock_rules_load' mangled-name='penstock_rules_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_load@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-17' name='path'/>
      <parameter type-id='type-id-127' name='options'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-103'/>
    </function-decl>
    <function-decl name='penstock_rules_for_app' mangled-name='penstock_rules_for_app' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_for_app@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-17' name='name'/>
      <parameter type-id='type-id-127' name='options'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-103'/>
    </function-decl>
    <function-decl name='penstock_rules_from_limits' mangled-name='penstock_rules_from_limits' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_from_limits@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-123' name='limits'/>
      <parameter type-id='type-id-23' name='count'/>
      <parameter type-id='type-id-127' name='options'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-103'/>
    </function-decl>
    <function-decl name='penstock_rules_open' mangled-name='penstock_rules_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_open@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-128' name='store'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-decl name='penstock_rules_open_same_store' mangled-name='penstock_rules_open_same_store' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_open_same_store@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-103' name='other'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-decl name='penstock_rules_store_url' mangled-name='penstock_rules_store_url' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_store_url@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-125' name='rules'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='penstock_rules_flags' mangled-name='penstock_rules_flags' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_flags@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-103' name='rules'/>
      <return type-id='type-id-21'/>
    </function-decl>
    <function-decl name='penstock_rules_check_conflicts' mangled-name='penstock_rules_check_conflicts' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_check_conflicts@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-103' name='other'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-decl name='penstock_rules_close' mangled-name='penstock_rules_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_close@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <return type-id='type-id-71'/>
    </function-decl>
    <function-decl name='penstock_rules_tick' mangled-name='penstock_rules_tick' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_tick@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <return type-id='type-id-106'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-122'>
      <parameter type-id='type-id-42'/>
      <parameter type-id='type-id-24'/>
      <return type-id='type-id-31'/>
    </function-type>
    <function-type size-in-bits='64' id='type-id-129'>
      <parameter type-id='type-id-42'/>
      <return type-id='type-id-82'/>
    </function-type>
    <function-type size-in-bits='64' id='type-id-113'>
      <parameter type-id='type-id-42'/>
      <parameter type-id='type-id-115'/>
      <parameter type-id='type-id-17'/>
      <return type-id='type-id-71'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='metrics.c' language='LANG_C11'>
    <typedef-decl name='penstock_text_sink' type-id='type-id-130' id='type-id-131'/>
    <qualified-type-def type-id='type-id-103' const='yes' id='type-id-132'/>
    <pointer-type-def type-id='type-id-132' size-in-bits='64' id='type-id-133'/>
    <pointer-type-def type-id='type-id-131' size-in-bits='64' id='type-id-134'/>
    <class-decl name='penstock_shared_metrics' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-135'/>
    <function-decl name='penstock_rules_metrics' mangled-name='penstock_rules_metrics' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_metrics@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-134' name='sink'/>
      <parameter type-id='type-id-42' name='context'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-decl name='penstock_shared_metrics_write' mangled-name='penstock_shared_metrics_write' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_shared_metrics_write@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-111' name='metrics'/>
      <parameter type-id='type-id-133' name='rules'/>
      <parameter type-id='type-id-23' name='count'/>
      <parameter type-id='type-id-134' name='sink'/>
      <parameter type-id='type-id-42' name='context'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-130'>
      <parameter type-id='type-id-42'/>
      <parameter type-id='type-id-24'/>
      <return type-id='type-id-71'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='reload.c' language='LANG_C11'>
    <function-decl name='penstock_rules_reload' mangled-name='penstock_rules_reload' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_reload@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-decl name='penstock_rules_reload_if_changed' mangled-name='penstock_rules_reload_if_changed' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_reload_if_changed@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-decl name='penstock_rules_share_reloads' mangled-name='penstock_rules_share_reloads' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_share_reloads@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-79'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='request_decision.c' language='LANG_C11'>
    <class-decl name='penstock_cell' size-in-bits='128' is-struct='yes' visibility='default' id='type-id-136'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='column' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='value' type-id='type-id-17' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_request_decision' size-in-bits='448' is-struct='yes' visibility='default' id='type-id-137'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='customer' type-id='type-id-138' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='cell_count' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='rules' type-id='type-id-139' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='rule_count' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='plan' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='remaining' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='currency' type-id='type-id-17' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='penstock_rule_decision' size-in-bits='256' is-struct='yes' visibility='default' id='type-id-140'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='plan' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='remaining' type-id='type-id-17' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='currency' type-id='type-id-17' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_cell' type-id='type-id-136' id='type-id-141'/>
    <typedef-decl name='penstock_request_decision' type-id='type-id-137' id='type-id-142'/>
    <typedef-decl name='penstock_rule_decision' type-id='type-id-140' id='type-id-143'/>
    <qualified-type-def type-id='type-id-141' const='yes' id='type-id-144'/>
    <pointer-type-def type-id='type-id-144' size-in-bits='64' id='type-id-138'/>
    <qualified-type-def type-id='type-id-143' const='yes' id='type-id-145'/>
    <pointer-type-def type-id='type-id-145' size-in-bits='64' id='type-id-139'/>
    <pointer-type-def type-id='type-id-142' size-in-bits='64' id='type-id-146'/>
    <function-decl name='penstock_transaction_copy_decision' mangled-name='penstock_transaction_copy_decision' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_copy_decision@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-100' name='transaction'/>
      <return type-id='type-id-146'/>
    </function-decl>
    <function-decl name='penstock_request_decision_free' mangled-name='penstock_request_decision_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_request_decision_free@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-146' name='decision'/>
      <return type-id='type-id-71'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='routes.c' language='LANG_C11'>
    <class-decl name='penstock_route' size-in-bits='832' is-struct='yes' visibility='default' id='type-id-147'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='method' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='pattern' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='name' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='fields' type-id='type-id-24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='has_key' type-id='type-id-31' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='544'>
        <var-decl name='ordinal' type-id='type-id-81' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='reserved' type-id='type-id-48' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_route' type-id='type-id-147' id='type-id-148'/>
    <qualified-type-def type-id='type-id-148' const='yes' id='type-id-149'/>
    <pointer-type-def type-id='type-id-149' size-in-bits='64' id='type-id-150'/>
    <pointer-type-def type-id='type-id-9' size-in-bits='64' id='type-id-151'/>
    <function-decl name='penstock_rules_add_route' mangled-name='penstock_rules_add_route' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_add_route@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-150' name='route'/>
      <parameter type-id='type-id-151' name='number'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-decl name='penstock_rules_clear' mangled-name='penstock_rules_clear' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_clear@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-79'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='shared_metrics.c' language='LANG_C11'>
    <function-decl name='penstock_shared_metrics_new' mangled-name='penstock_shared_metrics_new' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_shared_metrics_new@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-102' name='error'/>
      <return type-id='type-id-111'/>
    </function-decl>
    <function-decl name='penstock_shared_metrics_free' mangled-name='penstock_shared_metrics_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_shared_metrics_free@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-111' name='metrics'/>
      <return type-id='type-id-71'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='slots.c' language='LANG_C11'>
    <function-decl name='penstock_transaction_report_upload' mangled-name='penstock_transaction_report_upload' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_report_upload@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-69' name='transaction'/>
      <parameter type-id='type-id-31' name='is_under_way'/>
      <return type-id='type-id-71'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='storage.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-152' id='type-id-153'>
      <subrange length='5' type-id='type-id-4' id='type-id-19'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-154' const='yes' id='type-id-152'/>
    <class-decl name='health_cause' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-154'/>
    <var-decl name='health_causes' type-id='type-id-153' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='transaction.c' language='LANG_C11'>
    <class-decl name='penstock_response' size-in-bits='768' is-struct='yes' visibility='default' id='type-id-155'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-21' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='headers' type-id='type-id-22' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='header_count' type-id='type-id-23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='find_header' type-id='type-id-41' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='find_variable' type-id='type-id-41' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='context' type-id='type-id-42' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='reserved' type-id='type-id-156' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_response' type-id='type-id-155' id='type-id-157'/>
    <array-type-def dimensions='1' type-id='type-id-9' size-in-bits='384' id='type-id-156'>
      <subrange length='6' type-id='type-id-4' id='type-id-158'/>
    </array-type-def>
    <pointer-type-def type-id='type-id-29' size-in-bits='64' id='type-id-159'/>
    <qualified-type-def type-id='type-id-157' const='yes' id='type-id-160'/>
    <pointer-type-def type-id='type-id-160' size-in-bits='64' id='type-id-161'/>
    <function-decl name='penstock_rules_start' mangled-name='penstock_rules_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_start@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-61' name='request'/>
      <parameter type-id='type-id-104' name='wake'/>
      <parameter type-id='type-id-42' name='context'/>
      <return type-id='type-id-69'/>
    </function-decl>
    <function-decl name='penstock_rules_decide' mangled-name='penstock_rules_decide' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_decide@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-103' name='rules'/>
      <parameter type-id='type-id-61' name='request'/>
      <return type-id='type-id-69'/>
    </function-decl>
    <function-decl name='penstock_transaction_step' mangled-name='penstock_transaction_step' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_step@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-69' name='transaction'/>
      <return type-id='type-id-79'/>
    </function-decl>
    <function-decl name='penstock_transaction_ask_for_slot' mangled-name='penstock_transaction_ask_for_slot' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_ask_for_slot@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-69' name='transaction'/>
      <return type-id='type-id-31'/>
    </function-decl>
    <function-decl name='penstock_transaction_timeout_ms' mangled-name='penstock_transaction_timeout_ms' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_timeout_ms@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-100' name='transaction'/>
      <return type-id='type-id-106'/>
    </function-decl>
    <function-decl name='penstock_transaction_is_held' mangled-name='penstock_transaction_is_held' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_is_held@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-100' name='transaction'/>
      <return type-id='type-id-31'/>
    </function-decl>
    <function-decl name='penstock_transaction_end_hold' mangled-name='penstock_transaction_end_hold' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_end_hold@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-69' name='transaction'/>
      <return type-id='type-id-71'/>
    </function-decl>
    <function-decl name='penstock_transaction_report_status' mangled-name='penstock_transaction_report_status' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_report_status@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-69' name='transaction'/>
      <parameter type-id='type-id-21' name='status'/>
      <return type-id='type-id-71'/>
    </function-decl>
    <function-decl name='penstock_transaction_undo' mangled-name='penstock_transaction_undo' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_undo@@PENSTOCK_RULES_2.0'>
      <parameter type-id='type-id-69' name='transaction'/>
      <return type-id='type-id-71'/>
    </function-decl>
    <function-decl name='penstock_transaction_answer' mangled-name='penstock_transaction_answer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_answer@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-69' name='transaction'/>
      <return type-id='type-id-159'/>
    </function-decl>
    <function-decl name='penstock_transaction_settle' mangled-name='penstock_transaction_settle' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_settle@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-69' name='transaction'/>
      <parameter type-id='type-id-161' name='response'/>
      <return type-id='type-id-71'/>
    </function-decl>
    <function-decl name='penstock_transaction_finish' mangled-name='penstock_transaction_finish' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_transaction_finish@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-69' name='transaction'/>
      <parameter type-id='type-id-161' name='response'/>
      <return type-id='type-id-71'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='versions.c' language='LANG_C11'>
    <class-decl name='penstock_store' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-162'/>
    <function-decl name='penstock_rules_store' mangled-name='penstock_rules_store' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_rules_store@@PENSTOCK_RULES_1.1'>
      <parameter type-id='type-id-125' name='rules'/>
      <return type-id='type-id-128'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='body.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-13' size-in-bits='256' id='type-id-163'>
      <subrange length='4' type-id='type-id-4' id='type-id-59'/>
    </array-type-def>
    <var-decl name='body_header_names' type-id='type-id-163' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='request.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-164' id='type-id-165'>
      <subrange length='3' type-id='type-id-4' id='type-id-121'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-166' const='yes' id='type-id-164'/>
    <class-decl name='text' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-166'/>
    <var-decl name='method_override_headers' type-id='type-id-165' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='terms.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-13' size-in-bits='192' id='type-id-167'>
      <subrange length='3' type-id='type-id-4' id='type-id-121'/>
    </array-type-def>
    <var-decl name='priority_names' type-id='type-id-167' visibility='default'/>
  </abi-instr>
</abi-corpus>
