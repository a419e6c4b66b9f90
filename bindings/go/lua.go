package penstock

import (
	"io/fs"
	"strings"

	"penstock/src"
)

var mainScriptParts = []string{
	"prelude", "fast_path", "record", "algorithm", "history", "algorithms/*", "tasks", "group", "main",
}

// luaScript gives the very bytes that embed_lua in src/CMakeLists.txt does, so Redis keeps one
// script for programs in all languages.
func luaScript(name string) string {
	parts := []string{name}
	if name == "script" {
		parts = mainScriptParts
	}
	var source strings.Builder
	for _, part := range parts {
		paths, _ := fs.Glob(src.Lua, "redis/lua/"+part+".lua")
		for _, path := range paths {
			text, _ := src.Lua.ReadFile(path)
			source.Write(text)
		}
	}
	var script strings.Builder
	constants := map[string]string{}
	for i, line := range strings.Split(source.String(), "\n") {
		if code, _, hasComment := strings.Cut(line, "--"); hasComment {
			line = strings.TrimRight(code, " ")
		}
		line = replaceNames(line, constants)
		if i == 0 || (strings.Trim(line, " ") != "" && !addConstants(line, constants)) {
			script.WriteString(strings.TrimLeft(line, " ") + "\n")
		}
	}
	return script.String()
}

func isNameCharacter(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'A' <= c && c <= 'Z' || 'a' <= c && c <= 'z'
}

func replaceNames(line string, values map[string]string) string {
	var out strings.Builder
	for start, end := 0, 1; start < len(line); start, end = end, end+1 {
		for isNameCharacter(line[start]) && end < len(line) && isNameCharacter(line[end]) {
			end++
		}
		if value, ok := values[line[start:end]]; ok {
			out.WriteString(value)
		} else {
			out.WriteString(line[start:end])
		}
	}
	return out.String()
}

// addConstants reports whether the line is one such as: local A, B = 1, '<d'
func addConstants(line string, constants map[string]string) bool {
	left, right, _ := strings.Cut(strings.TrimPrefix(line, "local "), " = ")
	if !strings.HasPrefix(line, "local ") || left != strings.ToUpper(left) {
		return false
	}
	names, values := strings.Split(left, ", "), strings.Split(right, ", ")
	for _, value := range values {
		isNumber := value != "" && strings.Trim(value, "0123456789") == ""
		isText := len(value) > 2 && value[0] == '\'' && value[len(value)-1] == '\'' &&
			strings.IndexFunc(value[1:len(value)-1], func(c rune) bool { return c != '<' && !isNameCharacter(byte(c)) }) < 0
		if !isNumber && !isText || len(names) != len(values) {
			return false
		}
	}
	for i, name := range names {
		constants[name] = values[i]
	}
	return true
}
