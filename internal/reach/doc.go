// Package reach opens a rank's listeners where the settings say, and finds
// which of another process's addresses leads to it.
package reach
