package penstock

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TEST_BUILD is CMake's build folder.
func TestTheScriptsAreThoseOfCMake(t *testing.T) {
	paths, _ := filepath.Glob(os.Getenv("TEST_BUILD") + "/src/pk_redis_*.lua")
	if len(paths) == 0 {
		t.Skip("TEST_BUILD names no build")
	}
	bundled, _ := os.ReadFile("bundled.go")
	for _, path := range paths {
		name := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(path), "pk_redis_"), ".lua")
		if want, _ := os.ReadFile(path); luaScript(name) != string(want) {
			t.Errorf("make lua.go join the script %s as src/CMakeLists.txt does", name)
		}
		if !strings.Contains(string(bundled), `luaScript("`+name+`")`) {
			t.Errorf("add the script %s to bundled.go and src/cgo.h", name)
		}
	}
}
