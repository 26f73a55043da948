// Package race shows the race detector the synchronisation that it cannot see,
// and costs nothing in other builds.
package race
