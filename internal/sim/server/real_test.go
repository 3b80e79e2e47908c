//go:build real

package server_test

import (
	"flag"
	"os"
	"testing"
	"time"
)

var record = flag.Bool("record", false, "replace "+shapesFile+" with the shapes of vLLM's replies")

func TestVLLMKeepsTheContract(t *testing.T) {
	vllm := os.Getenv("LAUNCHERD_TEST_VLLM")
	if vllm == "" {
		t.Fatal("set LAUNCHERD_TEST_VLLM to the path of a vllm executable")
	}
	contract(t, program{path: vllm, patience: 8 * time.Minute}, *record)
}
