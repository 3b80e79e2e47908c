package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"
	"golang.org/x/term"

	"launcherd/internal/api"
)

// maxChatText bounds a message from standard input, and one event of a reply.
const maxChatText = 16 << 20

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// A conversation is the body of a chat request.
type conversation struct {
	Model     string    `json:"model"`
	Messages  []message `json:"messages"`
	MaxTokens uint      `json:"max_tokens,omitempty"`
	Stream    bool      `json:"stream"`

	StreamOptions map[string]bool `json:"stream_options,omitempty"`
}

func (a *app) chatCommand() *cobra.Command {
	var (
		c      conversation
		system string
	)
	cmd := &cobra.Command{
		Use:     "chat [MODEL] [MESSAGE...]",
		Short:   "Talk to a model through the gateway",
		Long:    "Talk to a model through the gateway. Without a message, it reads one from\nstandard input or, on a terminal, holds a conversation. Where the gateway has\nkeys, it sends the one in OPENAI_API_KEY. A model's reasoning goes to standard error.",
		Example: "  launcherctl chat gemma \"Why is the sky blue?\"",
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			client, status, err := a.connect(ctx)
			if err != nil {
				return err
			}
			a.noteOutdated(ctx, client)
			if c.Model, args, err = chatModel(status, args); err != nil {
				return err
			}
			if system != "" {
				c.Messages = []message{{"system", system}}
			}
			gateway := status.Endpoints[0]
			switch {
			case len(args) > 0:
				return a.ask(ctx, gateway, &c, strings.Join(args, " "))
			case isTerminal(a.in):
				return a.converse(gateway, &c)
			}
			signal.Reset() // there is nothing to tidy, and a read from a pipe cannot be cancelled
			text, err := io.ReadAll(http.MaxBytesReader(nil, a.in, maxChatText))
			if err != nil {
				return fmt.Errorf("cannot read a message of at most 16 MiB: %w", err)
			} else if len(bytes.TrimSpace(text)) == 0 {
				return usagef("give a message, as an argument or on standard input")
			}
			return a.ask(ctx, gateway, &c, string(text))
		},
	}
	cmd.Flags().StringVar(&system, "system", "", "a system `prompt`")
	cmd.Flags().UintVar(&c.MaxTokens, "max-tokens", 0, "end each reply after `N` tokens")
	return cmd
}

// chatModel takes the model off the front of args. With only one model, it may be left out.
func chatModel(status api.Status, args []string) (model string, rest []string, err error) {
	name := firstOf(args)
	m, known := modelNamed(status, name)
	switch {
	case known && name != "":
		return name, args[1:], nil
	case known:
		return m.Name, args, nil
	case len(status.Models) == 1 && len(args) == 1:
		return status.Models[0].Name, args, nil
	case len(args) > 1 && len(status.Models) > 0: // it may be a stage or a LoRA adapter, and the gateway will say if it is not
		return name, args[1:], nil
	}
	if strings.Contains(name, " ") { // that is the message
		name = ""
	}
	_, err = resolve(status, name)
	return "", nil, err
}

func (a *app) converse(gateway string, c *conversation) error {
	signal.Reset() // a read from the terminal cannot be cancelled
	fmt.Fprintf(a.log, "Talking to %s. Ctrl-C ends a reply, and Ctrl-D or \"exit\" the conversation.\n", c.Model)
	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{a.in, a.log}, "> ")
	for {
		text, err := a.readLine(editor)
		switch text = strings.TrimSpace(text); {
		case errors.Is(err, io.EOF), text == "exit", text == "/exit":
			return nil
		case err != nil:
			return err
		case text != "":
			ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
			a.report(unlessInterrupted(ctx, a.ask(ctx, gateway, c, text)))
			stop()
		}
	}
}

func (a *app) readLine(editor *term.Terminal) (string, error) {
	fd := int(a.in.Fd())
	cooked, err := term.MakeRaw(fd)
	if err != nil {
		return "", err
	}
	defer term.Restore(fd, cooked) //nolint:errcheck // it fails only for a terminal that is gone
	if width, height, err := term.GetSize(fd); err == nil && width > 0 {
		_ = editor.SetSize(width, height)
	}
	return editor.ReadLine()
}

// ask prints the reply to text as it comes, and adds both to the conversation.
func (a *app) ask(ctx context.Context, gateway string, c *conversation, text string) error {
	turn := *c
	turn.Messages, turn.Stream = append(slices.Clone(c.Messages), message{"user", text}), !a.json
	if turn.Stream { // or else the gateway can only estimate the tokens
		turn.StreamOptions = map[string]bool{"include_usage": true}
	}
	body, _ := json.Marshal(turn)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.BaseURL(gateway)+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if key := os.Getenv("OPENAI_API_KEY"); key != "" {
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(key))
	}
	client := api.GatewayClient(gateway)
	defer client.CloseIdleConnections()
	resp, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("cannot reach the gateway: %w", errors.Unwrap(err))
	}
	defer resp.Body.Close()

	var reply string
	if resp.StatusCode == http.StatusOK && turn.Stream {
		reply, err = printStream(a.out, a.log, resp.Body)
	} else if body, err = io.ReadAll(resp.Body); err == nil {
		if resp.StatusCode != http.StatusOK {
			return refusal(resp, body)
		}
		reply = gjson.GetBytes(body, "choices.0.message.content").String()
		_, err = fmt.Fprintf(a.out, "%s\n", body)
	}
	if err == nil {
		c.Messages = append(c.Messages, message{"user", text}, message{"assistant", reply})
	}
	return err
}

// printStream keeps a model's reasoning apart from its answer, which alone is returned.
func printStream(w, thoughts io.Writer, stream io.Reader) (string, error) {
	defer fmt.Fprintln(w)
	var reply strings.Builder
	thinking := false
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxChatText)
	for lines.Scan() {
		if event, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
			if gjson.GetBytes(event, "error").Exists() {
				return "", chatError("the reply broke off", event)
			}
			delta := gjson.GetBytes(event, "choices.0.delta")
			if thought := cmp.Or(delta.Get("reasoning").Str, delta.Get("reasoning_content").Str); thought != "" { // vLLM's name, and Dynamo's
				thinking = true
				fmt.Fprint(thoughts, thought)
			}
			text := delta.Get("content").Str
			if thinking && text != "" {
				thinking = false
				fmt.Fprintln(thoughts)
			}
			fmt.Fprint(io.MultiWriter(w, &reply), text)
		}
	}
	return reply.String(), lines.Err()
}

func refusal(resp *http.Response, body []byte) error {
	switch {
	case resp.StatusCode == http.StatusUnauthorized && resp.Request.Header.Get("Authorization") != "":
		return errors.New("the key in OPENAI_API_KEY is not one of this gateway's; `launcherctl key list` names their files")
	case resp.StatusCode == http.StatusUnauthorized:
		return errors.New("the gateway wants one of its keys: put it in OPENAI_API_KEY")
	case gjson.GetBytes(body, "error.code").Str == "model_not_found":
		return usagef("%s", gjson.GetBytes(body, "error.message"))
	}
	return chatError(resp.Status, body)
}

func chatError(what string, body []byte) error {
	if message := gjson.GetBytes(body, "error.message"); message.Exists() {
		return fmt.Errorf("%s: %s", what, message)
	}
	return fmt.Errorf("%s: %.200s; is this a chat model?", what, body)
}
