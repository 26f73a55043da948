// Package docs tests the manual: its Go code compiles, and its links resolve.
package docs
