// Prints the microseconds of processor time that Google's library takes to verify a recorded case.
package main

import (
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-sev-guest/abi"
	"github.com/google/go-sev-guest/proto/sevsnp"
	snp "github.com/google/go-sev-guest/verify"
	tdx "github.com/google/go-tdx-guest/verify"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func read(name string) []byte { return must(os.ReadFile(filepath.Join(os.Args[2], name))) }

func readPEM(name string) []byte {
	block, _ := pem.Decode(read(name))
	return block.Bytes
}

type answer struct {
	header map[string][]string
	body   []byte
}

// collateral answers from memory, by a part of the URL, in place of Intel's service.
type collateral map[string]answer

func (answers collateral) Get(address string) (map[string][]string, []byte, error) {
	for part, found := range answers {
		if strings.Contains(address, part) {
			return found.header, found.body, nil
		}
	}
	return nil, nil, fmt.Errorf("no answer for %s", address)
}

func verifyTDX(at time.Time) func() error {
	var saved map[string]string
	must(0, json.Unmarshal(read("collateral.json"), &saved))
	chain := func(header, name string) map[string][]string {
		return map[string][]string{header: {url.QueryEscape(saved[name+"_issuer_chain"])}}
	}
	signed := func(key, name string) []byte {
		return fmt.Appendf(nil, `{"%s":%s,"signature":"%s"}`, key, saved[name], saved[name+"_signature"])
	}
	quote, answers := read("quote.bin"), collateral{
		"/tcb?":        {chain("Tcb-Info-Issuer-Chain", "tcb_info"), signed("tcbInfo", "tcb_info")},
		"/qe/identity": {chain("Sgx-Enclave-Identity-Issuer-Chain", "qe_identity"), signed("enclaveIdentity", "qe_identity")},
		"/pckcrl":      {chain("Sgx-Pck-Crl-Issuer-Chain", "pck_crl"), must(hex.DecodeString(saved["pck_crl"]))},
		"RootCA":       {nil, must(hex.DecodeString(saved["root_ca_crl"]))},
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read("root.pem"))
	return func() error {
		options := tdx.Options{CheckRevocations: true, GetCollateral: true, Getter: answers, Now: at, TrustedRoots: roots}
		// The right verdict for this case, which the library reaches after checking every signature.
		if err := tdx.RawTdxQuote(quote, &options); err == nil || !strings.Contains(err.Error(), "OutOfDate") {
			return fmt.Errorf("expected an out-of-date TCB, and got %v", err)
		}
		return nil
	}
}

func verifySNP(at time.Time) func() error {
	report := read("report.bin")
	chain := &sevsnp.CertificateChain{VcekCert: read("vcek.der"), AskCert: readPEM("ask.pem"), ArkCert: readPEM("ark.pem")}
	return func() error {
		attestation := &sevsnp.Attestation{Report: must(abi.ReportToProto(report)), CertificateChain: chain}
		return snp.SnpAttestation(attestation, &snp.Options{DisableCertFetching: true, Now: at})
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	verifiers := map[string]func(time.Time) func() error{"snp": verifySNP, "tdx": verifyTDX}
	verify, rounds := verifiers[os.Args[1]](must(time.Parse(time.RFC3339, os.Args[3]))), must(strconv.Atoi(os.Args[4]))
	must(0, verify())
	started := processorTime()
	for range rounds {
		must(0, verify())
	}
	fmt.Println((processorTime() - started).Microseconds() / int64(rounds))
}
