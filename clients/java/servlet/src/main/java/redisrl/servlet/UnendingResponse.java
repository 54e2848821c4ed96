package redisrl.servlet;

import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.WriteListener;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.IOException;

/**
 * Holds back the end of a response until its slots are free. Otherwise the client's next request
 * could find them taken.
 */
final class UnendingResponse extends HttpServletResponseWrapper {
  private long writtenBytes;
  private int lastByte = -1;

  UnendingResponse(HttpServletResponse response) {
    super(response);
  }

  @Override
  public ServletOutputStream getOutputStream() throws IOException {
    ServletOutputStream client = super.getOutputStream();
    return new ServletOutputStream() {
      @Override
      public void write(int oneByte) throws IOException {
        write(new byte[] {(byte) oneByte}, 0, 1);
      }

      @Override
      public void write(byte[] bytes, int start, int length) throws IOException {
        writtenBytes += length;
        boolean isEnd =
            length > 0 && Long.toString(writtenBytes).equals(getHeader("Content-Length"));
        client.write(bytes, start, isEnd ? length - 1 : length);
        if (isEnd) {
          lastByte = Byte.toUnsignedInt(bytes[start + length - 1]);
        }
      }

      @Override
      public void flush() throws IOException {
        client.flush();
      }

      @Override
      public boolean isReady() {
        return client.isReady();
      }

      @Override
      public void setWriteListener(WriteListener listener) {
        client.setWriteListener(listener);
      }
    };
  }

  @Override
  public void resetBuffer() {
    super.resetBuffer();
    forgetBody();
  }

  @Override
  public void reset() {
    super.reset();
    forgetBody();
  }

  private void forgetBody() {
    writtenBytes = 0;
    lastByte = -1;
  }

  void end() throws IOException {
    if (lastByte >= 0) {
      super.getOutputStream().write(lastByte);
    }
  }
}
