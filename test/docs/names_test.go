package docs

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func recordedAPI(t *testing.T) string {
	return read(t, filepath.Join(root, "test", "release", "api.txt"))
}

func TestManualHasEverySettingAndError(t *testing.T) {
	api := recordedAPI(t)
	for pattern, page := range map[string]string{
		`gex\.(?:Config|Limits)\.(\w+) field`: "settings.md",
		`variable (\w+)`:                      "settings.md",
		`gex\.(Err\w+) var`:                   "troubleshooting.md",
		`flag gexrun (\S+)`:                   "launching.md",
		`flag gexstat (\S+)`:                  "troubleshooting.md",
		`flag gexperf (\S+)`:                  "settings.md",
	} {
		text := read(t, filepath.Join(root, "docs", page))
		names := regexp.MustCompile("(?m)^"+pattern).FindAllStringSubmatch(api, -1)
		assert.NotEmpty(t, names, pattern)
		for _, m := range names {
			assert.True(t, strings.Contains(text, "`"+m[1]), "%s does not mention %s", page, m[1])
		}
	}
}

func TestProseNamesOnlyWhatExists(t *testing.T) {
	api := "\n" + recordedAPI(t)
	qualified := regexp.MustCompile(`\b(gex|gextest|rt|team|Runtime|Team|Config|Limits)\.([A-Z]\w*)`)
	owners := map[string]string{"gex": "gex", "gextest": "gextest", "rt": "gex.Runtime", "team": "gex.Team"}
	for _, page := range pages(t) {
		for _, span := range codeSpan.FindAllString(fenced.ReplaceAllString(read(t, page), ""), -1) {
			for _, m := range qualified.FindAllStringSubmatch(span, -1) {
				name := cmp.Or(owners[m[1]], "gex."+m[1]) + "." + m[2]
				assert.True(t, strings.Contains(api, "\n"+name+" "), "%s names %s", page, m[0])
			}
		}
	}
}
