package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
)

// natsFlags say how to reach a NATS server. But for --nats, the flags and their variables have
// the names that the nats command gives them.
type natsFlags struct {
	url                                string
	creds, nkey, user, password, token string
	cert, key, ca                      string
	domain                             string
	tlsFirst                           bool
	security                           *pflag.FlagSet // all but --nats
}

// natsSetting is a flag that an environment variable stands in for.
type natsSetting struct {
	value                *string
	flag, variable, help string
}

func (f *natsFlags) settings() []natsSetting {
	return []natsSetting{
		{&f.creds, "creds", "NATS_CREDS", "`file` of a user's JWT and seed"},
		{&f.nkey, "nkey", "NATS_NKEY", "`file` of a user's NKey seed"},
		{&f.user, "user", "NATS_USER", "`name` of the user"},
		{&f.password, "password", "NATS_PASSWORD", "the user's `password`"},
		{&f.token, "token", "NATS_TOKEN", "the server's `token`"},
		{&f.cert, "tlscert", "NATS_CERT", "`file` of the client's TLS certificate"},
		{&f.key, "tlskey", "NATS_KEY", "`file` of that certificate's key"},
		{&f.ca, "tlsca", "NATS_CA", "`file` of the authorities that the server's certificate may come from"},
	}
}

func (f *natsFlags) register(flags *pflag.FlagSet, help string) {
	// An unset shell variable must not mean a local run, or the default server.
	flags.Var(&flagValue{kind: "URL", set: func(text string) error {
		f.url = text
		if strings.Trim(text, ", ") == "" {
			return errors.New("expected a URL such as nats://127.0.0.1:4222")
		}
		return nil
	}}, "nats", help)
	f.security = pflag.NewFlagSet("", pflag.ContinueOnError)
	f.security.SortFlags = false
	for _, s := range f.settings() {
		f.security.StringVar(s.value, s.flag, "", fmt.Sprintf("NATS: %s (default: $%s)", s.help, s.variable))
	}
	f.security.BoolVar(&f.tlsFirst, "tlsfirst", false, "NATS: start TLS before the server's greeting")
	f.security.StringVar(&f.domain, "js-domain", "", "NATS: `name` of the JetStream domain that holds the jobs (default: the server's own)")
	flags.AddFlagSet(f.security)
}

// apiPrefix returns where the chosen domain's JetStream answers.
func (f *natsFlags) apiPrefix() string {
	if f.domain == "" {
		return ""
	}
	return "$JS." + f.domain + ".API"
}

// refuseGiven returns a usage error, which ends in why, if the command line has one of flags.
func refuseGiven(flags *pflag.FlagSet, why string) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && err == nil {
			err = usageError{fmt.Errorf("--%s %s", flag.Name, why)}
		}
	})
	return err
}

// options returns the credentials and TLS settings, from the flags and else the environment.
func (f *natsFlags) options() (options []nats.Option, err error) {
	for _, s := range f.settings() {
		if !f.security.Changed(s.flag) {
			*s.value = os.Getenv(s.variable)
		}
	}
	switch {
	case (f.cert == "") != (f.key == ""):
		return nil, usageError{errors.New("--tlscert and --tlskey go together")}
	case f.password != "" && f.user == "":
		return nil, usageError{errors.New("--password needs --user")}
	case f.creds != "" && f.nkey != "":
		return nil, usageError{errors.New("give --creds or --nkey, not both")}
	}
	options = []nats.Option{nats.UserInfo(f.user, f.password), nats.Token(f.token)}
	if f.creds != "" {
		options = append(options, nats.UserCredentials(f.creds))
	}
	if f.nkey != "" {
		option, err := nats.NkeyOptionFromSeed(f.nkey)
		if err != nil {
			return nil, fmt.Errorf("--nkey: %w", err)
		}
		options = append(options, option)
	}
	if f.cert != "" {
		options = append(options, nats.ClientCert(f.cert, f.key))
	}
	if f.ca != "" {
		options = append(options, nats.RootCAs(f.ca))
	}
	if f.tlsFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	return options, nil
}

// connect connects to the server that the flags name.
func (f *natsFlags) connect(clientName string, log *slog.Logger) (*nats.Conn, error) {
	options, err := f.options()
	if err != nil {
		return nil, err
	}
	return connectNATS(f.url, clientName, log, options...)
}

// connectNATS fails at once if the server is not there, but later waits for it for ever.
func connectNATS(address, clientName string, log *slog.Logger, options ...nats.Option) (*nats.Conn, error) {
	conn, err := nats.Connect(address, append(options,
		nats.Name(clientName),
		nats.Timeout(10*time.Second),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),       // Credentials may be refused for a while, as when they are being replaced.
		nats.PingInterval(20*time.Second), // By default a silent server is missed for six minutes.
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { log.Warn("lost the NATS server; waiting for it", "error", err) }),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info("the NATS server is back") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Error("from the NATS server", "error", err) }),
	)...)
	// No message repeats the address, which may hold a password.
	switch {
	case err == nil:
		return conn, nil
	case errors.As(err, new(*url.Error)):
		return nil, usageError{errors.New("--nats: expected URLs such as nats://127.0.0.1:4222, with any special characters of a password percent-encoded")}
	case errors.Is(err, nats.ErrNoServers):
		return nil, errors.New("no NATS server answers at the --nats URL; start one with nats-server -js, or try ortlane worker --embedded")
	case errors.Is(err, nats.ErrAuthorization):
		return nil, fmt.Errorf("%w; check --creds, --nkey, --user and --password, or --token", err)
	}
	return nil, fmt.Errorf("cannot connect to the NATS server: %w", err)
}

// withoutCredentials returns a server's URL as a log may show it.
func withoutCredentials(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	parsed.User = nil
	return parsed.String()
}
