package bootstrap

import (
	"crypto/fips140"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/testport"
)

func TestSecretFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	for _, c := range []struct {
		saved, want string
		warns       bool
	}{
		{"Open sesame\r\n", "Open sesame", false},
		{"\ufeffOpen sesame\r\n", "Open sesame", false},
		{"\ufeff Open sesame\u00a0\n\n", "Open sesame", false},
		{"\x80\x00\xff", "\x80\x00\xff", false},
		{"\xff\xfeO\x00", "\xff\xfeO\x00", true},
	} {
		require.NoError(t, os.WriteFile(path, []byte(c.saved), 0o600))
		var log strings.Builder
		j, err := detect(Options{Size: 2, Addr: "node:7", Log: slog.New(slog.NewTextHandler(&log, nil))}, func(name string) string {
			return map[string]string{"GEX_SECRET_FILE": path}[name]
		})
		require.NoError(t, err)
		assert.Equal(t, c.want, string(j.credentials.Secret))
		assert.Equal(t, c.warns, strings.Contains(log.String(), "save it as UTF-8"), "%q", c.saved)
	}
}

func TestAcceptedSecretsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secrets")
	for saved, want := range map[string][][]byte{
		"": nil, "\r\n": nil,
		"\ufeffold one\r\n\r\n new one \r\n": {[]byte("old one"), []byte("new one")},
	} {
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		j, err := detect(Options{Size: 2, Addr: "node:7", Secret: []byte("own")}, func(name string) string {
			return map[string]string{"GEX_ACCEPTED_SECRETS_FILE": path}[name]
		})
		require.NoError(t, err)
		assert.Equal(t, want, j.credentials.Accepted, "%q", saved)
	}
}

func TestSecretInFIPSOnlyMode(t *testing.T) {
	if !fips140.Enforced() { // The mode is fixed when a process starts.
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "GODEBUG=fips140=only")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Contains(t, string(out), "--- PASS: "+t.Name())
		return
	}
	o := localOptions(t, 2)
	o.Addr, o.TLS, o.Secret = testport.Reserve(t), true, []byte("fourteen bytes")
	requireJoined(t, joinAll(t.Context(), newJobs(t, o), nil))

	o.Secret = o.Secret[1:]
	_, err := detect(o, noEnv)
	assert.ErrorIs(t, err, errs.ErrConfig)
	assert.ErrorContains(t, err, "the secret has 13 bytes, and FIPS 140-only mode needs 14")
}
