<abi-corpus version='2.1' architecture='elf-amd-x86_64' soname='libpenstock-redis.so.1'>
  <elf-needed>
    <dependency name='libpenstock.so.1'/>
    <dependency name='libhiredis.so.0.14'/>
    <dependency name='libssl.so.3'/>
    <dependency name='libcrypto.so.3'/>
    <dependency name='libc.so.6'/>
    <dependency name='ld-linux-x86-64.so.2'/>
  </elf-needed>
  <elf-function-symbols>
    <elf-symbol name='penstock_redis_check_url' version='PENSTOCK_REDIS_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_redis_clear' version='PENSTOCK_REDIS_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_redis_has_scheme' version='PENSTOCK_REDIS_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_redis_open' version='PENSTOCK_REDIS_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_redis_urls_match' version='PENSTOCK_REDIS_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='penstock_store_open_any' version='PENSTOCK_REDIS_2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='clock.c' language='LANG_C11'>
    <class-decl name='clock_anchor' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-1'/>
    <var-decl name='pk_clock_anchor' type-id='type-id-1' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='config.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='type-id-2'/>
    <type-decl name='char' size-in-bits='8' id='type-id-3'/>
    <array-type-def dimensions='1' type-id='type-id-3' size-in-bits='4064' id='type-id-4'>
      <subrange length='508' type-id='type-id-5' id='type-id-6'/>
    </array-type-def>
    <enum-decl name='penstock_status' id='type-id-7'>
      <underlying-type type-id='type-id-8'/>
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
    <class-decl name='penstock_error' size-in-bits='4096' is-struct='yes' visibility='default' id='type-id-9'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='type-id-10' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='message' type-id='type-id-4' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='penstock_error' type-id='type-id-9' id='type-id-11'/>
    <typedef-decl name='penstock_status' type-id='type-id-7' id='type-id-10'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='type-id-8'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='type-id-5'/>
    <qualified-type-def type-id='type-id-3' const='yes' id='type-id-12'/>
    <pointer-type-def type-id='type-id-12' size-in-bits='64' id='type-id-13'/>
    <pointer-type-def type-id='type-id-11' size-in-bits='64' id='type-id-14'/>
    <function-decl name='penstock_redis_has_scheme' mangled-name='penstock_redis_has_scheme' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_redis_has_scheme@@PENSTOCK_REDIS_1.1'>
      <parameter type-id='type-id-13' name='url'/>
      <return type-id='type-id-2'/>
    </function-decl>
    <function-decl name='penstock_redis_check_url' mangled-name='penstock_redis_check_url' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_redis_check_url@@PENSTOCK_REDIS_1.1'>
      <parameter type-id='type-id-13' name='url'/>
      <parameter type-id='type-id-14' name='error'/>
      <return type-id='type-id-10'/>
    </function-decl>
    <function-decl name='penstock_redis_urls_match' mangled-name='penstock_redis_urls_match' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_redis_urls_match@@PENSTOCK_REDIS_1.1'>
      <parameter type-id='type-id-13' name='url'/>
      <parameter type-id='type-id-13' name='other'/>
      <return type-id='type-id-2'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='meter.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-15' const='yes' id='type-id-16'/>
    <class-decl name='meter_ops' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-15'/>
    <var-decl name='pk_redis_meters' type-id='type-id-16' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='open.c' language='LANG_C11'>
    <type-decl name='long int' size-in-bits='64' id='type-id-17'/>
    <class-decl name='penstock_redis_options' size-in-bits='576' is-struct='yes' visibility='default' id='type-id-18'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='one_shot' type-id='type-id-2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='operator_timeout_ns' type-id='type-id-19' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='local_folder' type-id='type-id-13' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='reserved' type-id='type-id-20' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int64_t' type-id='type-id-17' id='type-id-21'/>
    <typedef-decl name='__uint64_t' type-id='type-id-5' id='type-id-22'/>
    <typedef-decl name='int64_t' type-id='type-id-21' id='type-id-19'/>
    <typedef-decl name='penstock_redis_options' type-id='type-id-18' id='type-id-23'/>
    <typedef-decl name='penstock_store' type-id='type-id-24' id='type-id-25'/>
    <typedef-decl name='uint64_t' type-id='type-id-22' id='type-id-26'/>
    <array-type-def dimensions='1' type-id='type-id-26' size-in-bits='384' id='type-id-20'>
      <subrange length='6' type-id='type-id-5' id='type-id-27'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-23' const='yes' id='type-id-28'/>
    <pointer-type-def type-id='type-id-28' size-in-bits='64' id='type-id-29'/>
    <pointer-type-def type-id='type-id-25' size-in-bits='64' id='type-id-30'/>
    <class-decl name='penstock_store' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-24'/>
    <function-decl name='penstock_redis_open' mangled-name='penstock_redis_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_redis_open@@PENSTOCK_REDIS_1.0'>
      <parameter type-id='type-id-13' name='url'/>
      <parameter type-id='type-id-29' name='options'/>
      <parameter type-id='type-id-14' name='error'/>
      <return type-id='type-id-30'/>
    </function-decl>
    <function-decl name='penstock_redis_clear' mangled-name='penstock_redis_clear' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_redis_clear@@PENSTOCK_REDIS_2.0'>
      <parameter type-id='type-id-30' name='store'/>
      <return type-id='type-id-10'/>
    </function-decl>
    <function-decl name='penstock_store_open_any' mangled-name='penstock_store_open_any' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='penstock_store_open_any@@PENSTOCK_REDIS_2.0'>
      <parameter type-id='type-id-13' name='url'/>
      <parameter type-id='type-id-29' name='options'/>
      <parameter type-id='type-id-14' name='error'/>
      <return type-id='type-id-30'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='topic.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-31' const='yes' id='type-id-32'/>
    <class-decl name='topic_ops' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-31'/>
    <var-decl name='pk_redis_topics' type-id='type-id-32' visibility='default'/>
  </abi-instr>
</abi-corpus>
