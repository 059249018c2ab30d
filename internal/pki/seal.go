package pki

import (
	"crypto"
	"crypto/ecdh"
	"crypto/hpke"
	"fmt"
)

// A CA key crosses the controller only sealed to a one-time key that stays on the receiver.

var sealContext = []byte("clustercerts CA key v1")

func sealKEM() hpke.KEM { return hpke.DHKEM(ecdh.X25519()) }

// NewSealKey makes the receiver's one-time key.
func NewSealKey() ([]byte, error) {
	key, err := sealKEM().GenerateKey()
	if err != nil {
		return nil, err
	}
	return key.Bytes()
}

// Recipient is the public half of a key from NewSealKey.
func Recipient(sealKey []byte) ([]byte, error) {
	key, err := sealKEM().NewPrivateKey(sealKey)
	if err != nil {
		return nil, err
	}
	return key.PublicKey().Bytes(), nil
}

// Seal encrypts key for the recipient.
func Seal(key crypto.Signer, recipient []byte) ([]byte, error) {
	plain, err := EncodeKey(key)
	if err != nil {
		return nil, err
	}
	return SealSecret(plain, recipient)
}

// SealSecret is Seal for any other secret.
func SealSecret(plain, recipient []byte) ([]byte, error) {
	public, err := sealKEM().NewPublicKey(recipient)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), sealContext, plain)
}

// Unseal reverses Seal.
func Unseal(sealed, sealKey []byte) (crypto.Signer, error) {
	plain, err := UnsealSecret(sealed, sealKey)
	if err != nil {
		return nil, err
	}
	return ParseKey(plain)
}

// UnsealSecret reverses SealSecret.
func UnsealSecret(sealed, sealKey []byte) ([]byte, error) {
	key, err := sealKEM().NewPrivateKey(sealKey)
	if err != nil {
		return nil, err
	}
	plain, err := hpke.Open(key, hpke.HKDFSHA256(), hpke.AES256GCM(), sealContext, sealed)
	if err != nil {
		return nil, fmt.Errorf("the CA key was sealed for another host or run: %w", err)
	}
	return plain, nil
}
