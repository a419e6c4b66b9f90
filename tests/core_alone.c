/* This is linked with base, algorithm and core, and with no store. The build therefore fails if one
 * of those three calls up into a store. */
#include <penstock.h>

int main(void)
{
    penstock_limit limit;
    return (int)penstock_limit_parse("5/s", &limit, NULL);
}
