// Package secureboot signs kernel images, and describes the firmware variables that make a machine trust them.
package secureboot

import (
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

// Signer is a key and its certificate.
type Signer struct {
	Certificate *x509.Certificate
	key         *rsa.PrivateKey
}

// Load reads a key as PEM, and a certificate as PEM or DER.
func Load(keyFile, certificateFile string) (*Signer, error) {
	key, keyErr := os.ReadFile(keyFile)
	certificate, certificateErr := os.ReadFile(certificateFile)
	if err := errors.Join(keyErr, certificateErr); err != nil {
		return nil, err
	}
	if _, err := x509.ParseCertificate(certificate); err == nil {
		certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("%w; %s must be the key of %s, without a passphrase", err, keyFile, certificateFile)
	}
	private, isRSA := pair.PrivateKey.(*rsa.PrivateKey)
	if !isRSA || private.N.BitLen() < 2048 {
		return nil, fmt.Errorf("%s is no RSA key of 2048 bits or more, and firmware takes no other", keyFile)
	}
	return &Signer{pair.Leaf, private}, nil
}
